"""The values in a config that must be redacted."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlsplit

from fuse_daemon.core.config.schema import Config
from fuse_daemon.core.config.sections.models import Gateway
from fuse_daemon.core.secrets import Secrets, environment_secrets
from fuse_daemon.core.validation import SecretStr

_PUBLIC_HEADERS = ("accept", "content-type", "user-agent", "referer", "origin", "host")


def known_secrets(config: Config, environment: Mapping[str, str]) -> Secrets:
    return Secrets(
        environment_secrets(environment)
        + config_secrets(config)
        + brokered_secrets(config, environment)
    )


def brokered_secrets(config: Config, environment: Mapping[str, str]) -> list[str]:
    """A credential's variable holds a secret, whatever its name."""
    return [environment.get(entry.env, "").strip() for entry in config.credentials.values()]


def config_secrets(config: Config) -> list[str]:
    found = _plain(
        # The default key is published in the manual.
        config.gateway.key if config.gateway.key != Gateway().key else None,
        config.tool_identity.signing_key,
        config.observability.cardinality.salt,
        *(entry.token for entry in config.loop_server.auth),
        *(server.auth.client_secret for server in config.mcp_servers),
    )
    found += header_secrets(config.research.custom.headers)
    found += header_secrets(config.observability.traces.headers)
    urls = [config.gateway.url, config.research.custom.url]
    urls += [alias.api_base for alias in config.models.aliases.values() if alias.api_base]
    for server in config.mcp_servers:
        urls.append(server.url)
        values = {name: value.get_secret_value() for name, value in server.env.items()}
        found += [value for value in environment_secrets(values) if "${" not in value]
        found += server.argument_secrets
        found += [value for value in header_secrets(server.headers) if "${" not in value]
    for url in urls:
        found += environment_secrets({"": url} | dict(parse_qsl(urlsplit(url).query)))
    return list(dict.fromkeys(found))


def _plain(*secrets: SecretStr | None) -> list[str]:
    return [secret.get_secret_value() for secret in secrets if secret]


def header_secrets(headers: Mapping[str, SecretStr]) -> list[str]:
    private = (v for name, v in headers.items() if not name.lower().startswith(_PUBLIC_HEADERS))
    # `Bearer abc` may be echoed without its scheme.
    return [form for value in _plain(*private) for form in (value, value.rpartition(" ")[2])]
