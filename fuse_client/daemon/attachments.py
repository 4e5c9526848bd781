"""Turns `@file`, `--image` and `--output-schema` into the parameters of a message."""

import json
import os
import re

from fuse_client.daemon.wire import Json
from fuse_client.errors import UsageError
from fuse_client.options import Options
from fuse_client.process import current_directory

_MAX_SCHEMA_BYTES = 1 << 20
_MENTION = r'(?<![^\s(\[])@(?:"([^"\n]+)"|(\S+))'


def mentioned_files(text: str, directory: str) -> list[Json]:
    """A word that names no file, such as `@property`, stays plain text."""
    found = []
    for quoted, word in re.findall(_MENTION, text):
        bare = word.rstrip(".,;:!?)]'\"`")
        for path in filter(None, (quoted, word, bare, re.sub(r"(:\d+|#L\d+)[-:L\d]*$", "", bare))):
            if os.path.exists(whole := os.path.join(directory, os.path.expanduser(path))):
                found.append(path.rstrip("/") + "/" if os.path.isdir(whole) else path)
                break
    return [{"file": path} for path in dict.fromkeys(found)]


def images_of(options: Options) -> list[Json]:
    here = current_directory() if options.images else ""
    return [{"image": os.path.join(here, os.path.expanduser(path))} for path in options.images]


def task_extras(options: Options, typed: str) -> Json:
    """Piped text is data, so an `@` in it attaches nothing."""
    attachments = [*images_of(options), *mentioned_files(typed, ".")]
    extras: Json = {"attachments": attachments} if attachments else {}
    if options.output_schema:
        extras["output_schema"] = _schema(options.output_schema)
    return extras


def _schema(path: str) -> Json:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if len(data := file.read(_MAX_SCHEMA_BYTES + 1)) > _MAX_SCHEMA_BYTES:
                raise UsageError(f"the output schema {path} is too large. Shorten it.")
        schema = json.loads(data)
    except OSError as error:
        raise UsageError(f"cannot read the output schema {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the output schema {path} is not valid JSON: {error}.") from None
    if not isinstance(schema, dict):
        raise UsageError(
            f'the output schema {path} must be an object, such as {{"type": "array"}}.'
        )
    return schema
