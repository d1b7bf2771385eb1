import pytest

import tarry

AGENT = '[agents.oncall]\nmodel = "offline"\n'
WHOLE = """\
[host]
data_dir = "data"
queue_cap_bytes = 1_000
stop_seconds = 5

[agents.oncall]
model = "offline"
system = '''
Café.
Second line.'''
servers = ["chat"]

[servers.chat]
command = "node"
args = ["chat.js"]
wake = [{wake = "never", tags = ["noise"]}]
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "tarry.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tarry.load_config(tmp_path / "tarry.toml")

    return load


def test_keys_become_typed_values_and_paths_start_at_the_file(load, tmp_path):
    config = load(WHOLE)
    assert config.data_dir == tmp_path / "data"
    assert (config.host.queue_cap_bytes, config.host.stop_seconds) == (1_000, 5.0)
    assert config.agents["oncall"].system == "Café.\nSecond line."
    assert config.servers["chat"].wake == (tarry.WakeRule(wake="never", tags=("noise",)),)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_config(load, encoding):
    assert load(WHOLE.replace("\n", "\r\n").encode(encoding)) == load(WHOLE)


def test_variables_are_filled_in_once(load, monkeypatch):
    monkeypatch.setenv("WHO", "${OTHER} \\1")
    monkeypatch.delenv("UNSET", raising=False)
    config = load(f'{AGENT}system = "${{WHO}}, ${{UNSET:-none}}, $${{WHO}}, $5"')
    assert config.agents["oncall"].system == "${OTHER} \\1, none, ${WHO}, $5"


@pytest.mark.parametrize(
    ("text", "facts"),
    [
        (f'{AGENT}sytem = "x"', ["agents.oncall.sytem", "Did you mean system?"]),
        (f"{AGENT}contextTokens = 1", ["Did you mean context_tokens?"]),
        (AGENT.replace("agents", "agent"), ["key agent.", "Did you mean agents?"]),
        (f'folder = "/"\n{AGENT}', ["unknown key folder"]),
        (f'{AGENT}context_tokens = "many"', ["agents.oncall.context_tokens", "whole number"]),
        (f"{AGENT}context_tokens = true", ["whole number, not true"]),
        (f'{AGENT}tools = "a:b"', ["agents.oncall.tools", "a list"]),
        (f"{AGENT}servers = [1]", ["agents.oncall.servers[0]", "a string"]),
        (f'{AGENT}wake = "off"', ['"always" or "never" or a list', "'off'"]),
        (f'{AGENT}wake = [{{wake = "debounce", quiet_seconds = 0}}]', ["wake[0]", "above 0"]),
        (f'[host]\nrecovery_file = "false"\n{AGENT}', ["host.recovery_file", "true or false"]),
        (f'[host]\nlisten = "8765"\n{AGENT}', ["[host] listen", "a host and a port"]),
        (f'[host]\nlisten = "a:99999"\n{AGENT}', ["[host] listen"]),
        (f'[host]\ndata_dir = "data\\new"\n{AGENT}', ["data_dir", "control character"]),
        (f'[host]\ndata_dir = ""\n{AGENT}', ["host.data_dir", "empty"]),
        (f"[host]\nstop_seconds = nan\n{AGENT}", ["stop_seconds"]),
        (
            f'{AGENT}api_key = "${{TARRY_UNSET}}"',
            ["agents.oncall.api_key", "TARRY_UNSET", "not set"],
        ),
        (f'{AGENT}api_key = "${{TARRY_EMPTY}}"', ["TARRY_EMPTY", "empty"]),
        (f'{AGENT}system = "${{TWO WORDS}}"', ["agents.oncall.system", "$${"]),
        (f'{AGENT}servers = ["caht"]\n[servers.chat]\ncommand = "x"', ["'caht'", "mean chat?"]),
        (
            f'{AGENT}[webhooks.ci]\nagent = "oncal:x"\nscheme = "bearer"\nsecret = "0123456789"',
            ["webhooks.ci.agent", "mean oncall?"],
        ),
        ("[agents.oncall]\n", ["[agents.oncall] needs the key model"]),
        ('[agents."a:b"]\nmodel = "offline"', ["'a:b'", "colon"]),
        ("", ["no agent"]),
        (f"{AGENT}system = off", ["not valid TOML", "line 3"]),
        (f"{AGENT}system = {'[' * 5_000}", ["nested too deeply"]),
        (f'{AGENT}system = "Café"'.encode("cp1252"), ["line 3 is not UTF-8"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_mistake_is_named_with_its_file_and_key(load, monkeypatch, text, facts):
    monkeypatch.setenv("TARRY_EMPTY", "")
    with pytest.raises(tarry.ConfigError) as raised:
        load(text)
    for fact in ("tarry.toml: ", *facts):
        assert fact in str(raised.value)


@pytest.mark.parametrize("key", ["store", "alert_webhook", "queue_cap_bytes", "recovery_file"])
def test_no_error_quotes_what_may_be_a_secret(load, key):
    with pytest.raises(tarry.ConfigError, match=key) as raised:
        load(f'[host]\n{key} = "hunter2"\n{AGENT}')
    assert "hunter2" not in str(raised.value)


def test_variables_are_filled_in_at_any_depth_and_never_in_keys(load, monkeypatch):
    monkeypatch.setenv("WHO", "me")
    config = load(AGENT + 'options = {"${WHO}" = [{name = "${WHO}"}, "$${WHO}"]}')
    assert config.agents["oncall"].options == {"${WHO}": ({"name": "me"}, "${WHO}")}


def test_a_misspelt_key_is_named_before_the_key_that_it_leaves_missing(load):
    with pytest.raises(tarry.ConfigError, match=r"agents\.oncall\.modle\. Did you mean model"):
        load(AGENT.replace("model", "modle"))


def test_a_wrong_choice_is_quoted_without_its_variables_filled_in(load, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(tarry.ConfigError, match=r"wake must be .* not '\$\{SECRET\}'$"):
        load(AGENT + 'wake = "${SECRET}"')
