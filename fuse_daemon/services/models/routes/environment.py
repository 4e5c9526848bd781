"""The part of a client's environment that a model's child process gets."""

import re
from collections.abc import Mapping

_NETWORK = r"HOME|(?i:(?:https?|all|no)_proxy)|SSL_CERT_(?:FILE|DIR)|REQUESTS_CA_BUNDLE"
PROVIDER = re.compile(
    rf"{_NETWORK}|\w+_(?:API_(?:KEY|BASE|VERSION)|BASE_URL)|HF_TOKEN"
    r"|(?:ANTHROPIC|OPENAI|AWS|AZURE|GOOGLE|VERTEX|VERTEXAI|CLOUDFLARE|DATABRICKS|WATSONX)_\w+"
)
LOCAL_MODEL = re.compile(rf"{_NETWORK}|HF_\w+|XDG_CACHE_HOME|RAYON_NUM_THREADS")


def passed_on(names: re.Pattern[str], environment: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset(
        (name, value) for name, value in environment.items() if value and names.fullmatch(name)
    )
