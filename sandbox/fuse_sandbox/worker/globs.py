"""The globs of the search tools: `*`, `?`, `[a-z]`, `**` and `{a,b}`."""

from fuse_sandbox.worker.files import Refusal

_MAX_ALTERNATIVES = 256
_MEANINGS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Glob:
    """Matches paths from the searched directory. With no slash, it matches a name at any depth."""

    def __init__(self, text: str) -> None:
        import re

        if text.startswith(("/", "../", "~/")):
            raise Refusal("A glob starts at `path`. Give the directory as `path` instead.")
        globs = [glob.removeprefix("./").rstrip("/") or "*" for glob in _without_braces(text)]
        anywhere = "/" not in text.removeprefix("./").rstrip("/")
        paths = [(f"**/{glob}" if anywhere else glob).split("/") for glob in globs]
        # `*.js` asks for a kind of file, but `node_modules/*` and `.cache*/**` name a folder.
        names = [name for parts in paths for name in parts[:-1] if name.strip("*?")]
        names += [parts[-1] for parts in paths if not set(parts[-1]) & set("*?[")]
        leading = [way for parts in paths for way in _ways_down(parts)]
        try:
            self.matches, self.names, self.leads_into = (
                re.compile("|".join(map(_translate, group)) or "(?!)", re.DOTALL).fullmatch
                for group in (list(map("/".join, paths)), names, leading)
            )
        except re.error as error:
            raise Refusal(f"The glob is not valid ({error}). An example: src/**/*.py") from None


def _ways_down(parts: list[str]) -> list[str]:
    """Globs for the directories that may have a match below them."""
    ways: list[str] = []
    for depth, part in enumerate(parts):
        if "**" in part:
            return [*ways, "/".join([*parts[:depth], "**"])]
        ways.append("/".join(parts[: depth + 1]))
    return ways[:-1]


def _without_braces(text: str) -> list[str]:
    import re

    pending, plain = [text], []
    while pending:
        text = pending.pop()
        if braces := re.search(r"\{([^{}]*)\}", text):
            start, end = text[: braces.start()], text[braces.end() :]
            pending += [start + choice + end for choice in braces[1].split(",")]
        else:
            plain.append(text)
        if len(pending) + len(plain) > _MAX_ALTERNATIVES:
            raise Refusal(f"The glob has more than {_MAX_ALTERNATIVES} alternatives. Use fewer.")
    return plain


def _translate(glob: str) -> str:
    import re

    parts = []
    for token in re.findall(r"\*\*/|\*\*|\[[^\]]+\]|.", glob, re.DOTALL):
        if len(token) > 1 and token[0] == "[":
            # A web project's `[id]` is a folder's real name.
            parts.append(f"(?:{token.replace('[!', '[^', 1)}|{re.escape(token)})")
        else:
            parts.append(_MEANINGS.get(token) or re.escape(token))
    return "".join(parts)
