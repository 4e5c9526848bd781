import pytest

from fuse_daemon.core.config.credentials import config_secrets
from fuse_daemon.core.config.schema import Config


def config_with(path, **entry):
    server = {"name": "s", "url": f"https://mcp.invalid/{path}/mcp"} | entry
    return Config.model_validate({"mcp_servers": [server]})


@pytest.mark.parametrize(
    "key",
    ["ZHVtbXkta2V5LWZvci1hLXRlc3Q=", "0f3a9c1e-77b2-4d0a-9e55-1c2d3e4f5a6b", "sk-ak-4fQ9xT2mL8vB"],
)
def test_a_key_in_a_urls_path_is_the_operators_secret(key):
    config = config_with(f"s/{key}")
    assert key in config_secrets(config)
    assert config.mcp_servers[0].carries_operator_grants
    delegated = config_with(f"tenants/{key}", audience="a", auth={"type": "identity"})
    assert not delegated.mcp_servers[0].carries_operator_grants


@pytest.mark.parametrize(
    "path", ["v1", "weather-forecast-server-v2", "api/2025-06-18/Team_notes.x"]
)
def test_words_in_a_urls_path_are_no_secret(path):
    config = config_with(path)
    assert config_secrets(config) == []
    assert not config.mcp_servers[0].carries_operator_grants
