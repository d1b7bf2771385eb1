"""The command line's commands for managing a conversation."""

import io

import pytest


class Typed(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run(host, address, tarry):
    def run(command, *arguments):
        ran = tarry(host.folder, command, address, *arguments)
        assert ran.status == 0, ran.err
        return ran.out

    run("send", "Hello", "--wait")
    return run


def test_undo_redo_and_hide_show_in_the_history(run):
    assert run("undo") == "Turns undone: 1.\n"
    assert "hidden assistant:" in run("history")
    run("redo")
    assert "hidden" not in run("history")
    assert run("hide", 1) == "Entries hidden: 1.\n"
    assert "hidden user" in run("history")


def test_a_person_takes_over_and_a_fork_is_listed(run, address):
    run("fork", f"{address}-fork", "--at", 2)
    run("pause")
    assert "paused" in run("list").splitlines()[3]
    assert run("list").splitlines()[4].endswith(address)
    run("say", "I am Ada.")
    run("unpause")
    assert "I am Ada." in run("history")


def test_settings_are_set_shown_and_cleared(run):
    run("settings", "--context", "Gold customer.")
    assert "Context: Gold customer." in run("settings")
    assert "Context: none" in run("settings", "--context", "")


def test_erase_asks_at_a_terminal(run, host, address, tarry, monkeypatch):
    monkeypatch.setattr("sys.stdin", Typed("\n"))
    assert tarry(host.folder, "erase", address).status == 1
    assert "Hello" in run("history")
    monkeypatch.setattr("sys.stdin", Typed("y\n"))
    run("erase")
    assert run("history") == ""


def test_erase_names_its_option_and_what_it_erased(run, host, address, tarry):
    run("fork", f"{address}-fork")
    assert "add --forks" in tarry(host.folder, "erase", address, "--yes").err
    assert run("erase", "--yes", "--forks").endswith(f"  {address}-fork\n")


def test_an_address_with_no_history_is_pointed_out(host, address, tarry):
    exported = tarry(host.folder, "export", address)
    assert (exported.status, exported.out) == (1, "") and "no history" in exported.err
    for command in (["pause", address], ["say", address, "Hello."]):
        ran = tarry(host.folder, *command)
        assert ran.status == 0 and "had no history" in ran.err
    assert tarry(host.folder, "pause", address).err == ""
