"""The files and variables that make a sandbox's programs trust the broker and log in through it."""

import os
import re
import shlex
import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from msgspec import Struct

from fuse_sandbox.spec import Mount, login_variable
from fuse_sandbox.tables import table

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

INSIDE = Path("/run/fuse-broker")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
# Each replaces a program's own list, so the file holds the system's authorities too.
_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT"),
    *("CARGO_HTTP_CAINFO", "CONDA_SSL_VERIFY", "AWS_CA_BUNDLE", "DENO_CERT"),
)
_INDEX_VARIABLES = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "GOPROXY")
# It protects nothing: the store holds public certificates only.
_STORE_PASSWORD = "changeit"
# PyPI insists on the one, and GitLab on the other. Most hosts take any name beside a token.
_ANY_USER, _GIT_USER = "__token__", "oauth2"


class Placeholder(Struct, frozen=True):
    text: str
    variable: str
    # Each is `host` or `host:port`.
    hosts: tuple[str, ...]
    username: str = ""


def provide(
    folder: Path, authority: bytes, placeholders: Sequence[Placeholder], given: Mapping[str, str]
) -> tuple[list[Mount], dict[str, str]]:
    """`given` is the sandbox's environment so far. No command may write to `folder`. Blocking."""
    system = next((Path(path).resolve() for path in _SYSTEM_BUNDLES if os.path.isfile(path)), None)
    named = [given[name] for name in table("environment")["certificates"] if name in given]
    own = [authority.strip(), *(each for path in named for each in _certificates(path))]
    trusted = dict.fromkeys([*own, *_certificates(system or "")])
    bundle = b"\n".join(trusted) + b"\n"
    files = {"certificates.pem": bundle, "extra.pem": b"\n".join(dict.fromkeys(own)) + b"\n"}
    variables = dict.fromkeys(_BUNDLE_VARIABLES, str(INSIDE / "certificates.pem"))
    variables["NODE_EXTRA_CA_CERTS"] = str(INSIDE / "extra.pem")
    if "JAVA_HOME" in given or shutil.which("java", path=given.get("PATH", "")):
        files["java.p12"] = _java_store(trusted)
        store = f"-Djavax.net.ssl.trustStore={INSIDE}/java.p12"
        password = f"-Djavax.net.ssl.trustStorePassword={_STORE_PASSWORD}"
        options = (given.get("JAVA_TOOL_OPTIONS", ""), store, password)
        variables["JAVA_TOOL_OPTIONS"] = " ".join(options).strip()
    if placeholders:
        variables |= _log_in(placeholders, given, files)
    folder.mkdir(0o700, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    mounts = [Mount.read(folder, INSIDE)]
    # For the programs that read no variable, such as wget.
    mounts += [Mount.read(folder / "certificates.pem", system)] if system else []
    return mounts, variables


def _certificates(path: Path | str) -> list[bytes]:
    """Only the certificates, as the same file may hold a private key."""
    with suppress(OSError):
        if os.path.isfile(path):
            return _CERTIFICATE.findall(Path(path).read_bytes())
    return []


def _java_store(certificates: Iterable[bytes]) -> bytes:
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.serialization import pkcs12

    entries = [
        pkcs12.PKCS12Certificate(certificate, b"authority-%d" % number)
        for number, certificate in enumerate(map(_parsed, certificates))
        if certificate
    ]
    encryption = serialization.PrivateFormat.PKCS12.encryption_builder().kdf_rounds(1)
    password = encryption.hmac_hash(hashes.SHA256()).build(_STORE_PASSWORD.encode())
    return pkcs12.serialize_java_truststore(entries, password)


@lru_cache(maxsize=1024)
def _parsed(text: bytes) -> "Certificate | None":
    from cryptography import x509

    # Some old authorities have a serial number that is no longer valid.
    with suppress(ValueError, x509.InvalidVersion), warnings.catch_warnings(action="ignore"):
        return x509.load_pem_x509_certificate(text)
    return None


def _log_in(
    placeholders: Sequence[Placeholder], given: Mapping[str, str], files: dict[str, bytes]
) -> dict[str, str]:
    variables = {each.variable: each.text for each in placeholders}
    npm, netrc, git = list[str](), list[str](), list[str]()
    for each in reversed(placeholders):
        user = each.username or _ANY_USER
        for host in each.hosts:
            npm.append(f"//{host.removesuffix(':443')}/:_authToken={each.text}\n")
            name = urlsplit(f"//{host}").hostname or ""
            variables[login_variable(name)] = each.text
            # Python's requests lets this file override a header, so only a Basic login goes in.
            if each.username:
                netrc.insert(0, f"machine {name} login {user} password {each.text}\n")
            line = shlex.quote(f"host={host.removesuffix(':443')}")
            git_user = each.username or _GIT_USER
            answer = shlex.join(["printf", r"username=%s\npassword=%s\n", git_user, each.text])
            git.insert(0, f"{line}|{line}:*) {answer};;")
            for variable in _INDEX_VARIABLES:
                url = urlsplit(given.get(variable, ""))
                if url.scheme == "https" and host in (
                    url.netloc,
                    url.hostname,
                    f"{url.netloc}:443",
                ):
                    login = f"{quote(user, safe='')}:{each.text}@{url.netloc}"
                    variables[variable] = url._replace(netloc=login).geturl()
    files |= {"npmrc": "".join(npm).encode(), "netrc": "".join(netrc).encode()}
    if netrc:
        variables["NETRC"] = str(INSIDE / "netrc")
    count = int(given.get("GIT_CONFIG_COUNT") or 0)
    helper = f"while read -r line; do case $line in {' '.join(git)} esac; done"
    return variables | {
        "NPM_CONFIG_GLOBALCONFIG": str(INSIDE / "npmrc"),
        "CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS": "cargo:token",
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": "credential.helper",
        f"GIT_CONFIG_VALUE_{count}": f"!answer() {{ {helper}; }}; answer",
    }
