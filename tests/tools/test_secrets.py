"""Secrets are masked in what tools give, and ordinary settings are not."""

from urllib.parse import quote_plus

import pytest

import tarry
from tarry.messages.secrets import Secrets, find_secrets
from tarry.testing import open_test_host
from tests.tools.helpers import use

KEY = 'sk-1/2+3 4"5678'
HOOK = "T0000000/B0000000/q1w2e3r4t5y6u7i8o9p0"
CONFIG = tarry.Config(
    host=tarry.HostConfig(
        store="postgresql://tarry:p%40ss-of-the-store@db.example/tarry",
        alert_webhook=f"https://chat.example/services/{HOOK}",
    ),
    agents={
        "a": tarry.AgentConfig(
            model="openai:m", base_url="https://models.example/v1?key=key-in-a-query"
        )
    },
    servers={
        "files": tarry.ServerConfig(
            command="files",
            env={
                "ROOT": "/srv/files/2027-01-04",
                "REGION": "eu-central-1",
                "API_TOKEN": "token of files",
                "LICENCE": "4f9c2d7e8a1b3c5d6e",
            },
        ),
        "web": tarry.ServerConfig(
            url="https://tools.example/mcp", headers={"Authorization": "Bearer token-of-web"}
        ),
    },
    webhooks={"w": tarry.WebhookConfig(agent="a", scheme="github", secret="signs-deliveries")},
    plugins={"p": {"folder": "incoming-files", "account": {"password": "of the plugin"}}},
)
ENVIRONMENT = {
    "OPENAI_API_KEY": "from-the-environment",
    "DATABASE_URL": "mysql://app:database-password@db.example/app",
    "SSH_KEY": "/keys/deploy_ed25519",
    "HOME": "/srv/somebody",
    "PIN_KEY": "1234",
    "PROXY_BYPASS": "localhost",
    "VAULT_TOKEN": "/var/run/secrets/kubernetes/vault/token",
    "SIGNING_KEY": "/q1W2e3R4t5Y6u7I8o9P0w==",
    "PRIVATE_KEY": "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END KEY-----",
}


def mask(text):
    return Secrets(find_secrets(CONFIG, ENVIRONMENT)).mask(text)


@pytest.mark.parametrize(
    "secret",
    [
        *("p@ss-of-the-store", "p%40ss-of-the-store", "q1w2e3r4t5y6u7i8o9p0", "key-in-a-query"),
        *("token of files", "4f9c2d7e8a1b3c5d6e", "token-of-web", "signs-deliveries"),
        *("of the plugin", "from-the-environment", "database-password"),
        "/q1W2e3R4t5Y6u7I8o9P0w==",
        "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC",  # A worker's prints are masked line by line.
    ],
)
def test_a_secret_is_masked_wherever_the_host_has_it_from(secret):
    assert mask(f"<{secret}>") == "<[hidden]>"


def test_ordinary_settings_are_left_as_they_are():
    text = (
        "/srv/files/2027-01-04 eu-central-1 incoming-files https://tools.example/mcp 1234 "
        "https://models.example/v1 /keys/deploy_ed25519 /srv/somebody Bearer localhost "
        "/var/run/secrets/kubernetes/vault/token -----BEGIN KEY-----"
    )
    assert mask(text) == text


async def test_results_and_errors_are_masked_before_they_are_stored():
    async def fetch():
        raise OSError(f"401 for https://api.example/?key={quote_plus(KEY)}")

    async def show():
        return {"key": KEY}

    agent = tarry.AgentConfig(model="offline", api_key=KEY, tools=[fetch, show])
    async with open_test_host(tarry.Config(agents={"a": agent})) as host:
        assert await use(host, "fetch") == "OSError: 401 for https://api.example/?key=[hidden]"
        assert await use(host, "show") == '{"key":"[hidden]"}'
        assert "5678" not in repr([entry.content for entry in await host.history("a")])
