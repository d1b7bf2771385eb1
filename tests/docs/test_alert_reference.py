"""The tables of alerts in docs/maintenance.md against the alerts that the source raises."""

import ast

from tests.docs.pages import DOCS, ROOT, rows, sections


def kinds_in_source():
    """The first argument of each call of `alert`, wherever that is written out."""
    for folder in ("actors", "host", "supervisor"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text())):
                match node:
                    case ast.Call(ast.Attribute(attr="alert") | ast.Name("alert"), [kind, *_]):
                        either = [kind.body, kind.orelse] if isinstance(kind, ast.IfExp) else [kind]
                        yield from (each.value for each in either if isinstance(each, ast.Constant))


def test_the_page_lists_exactly_the_alerts_that_a_host_raises():
    table = rows(sections(DOCS / "maintenance.md")["Alerts"])
    assert {row["Kind"].strip("`") for row in table} == set(kinds_in_source())
