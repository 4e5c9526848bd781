"""Syncs the repository's config, key by key."""

from fuse_sandbox.git import config, rules
from fuse_sandbox.git.command import git
from fuse_sandbox.git.folder import Watch
from fuse_sandbox.git.sides import Base, Sides

# Lists, in the real config, the URLs that came from a sandbox and that no person has approved.
UNCONFIRMED = "fuse.unconfirmedurl"


def sync(sides: Sides, base: Base, watch: Watch) -> None:
    real, inner = sides.real, sides.inner.common
    stamps = [watch.add(real.common, "config"), watch.add(inner, "config")]
    agreed = base.get("stamps", [[], []])
    if stamps == agreed:
        return
    given: config.Values = base.get("given", {})
    private: config.Values = base.get("private", {})
    if stamps[1] != agreed[1] and (content := inner.read("config")) is not None:
        ours = config.parse(content)
        theirs = config.parse(real.common.read("config") or b"")
        remotes = config.remotes(theirs) | config.remotes(writable(ours))
        for key in dict.fromkeys([*given, *ours]):
            values = ours.get(key, [])
            if values == given.get(key, []):
                continue
            if all(rules.is_writable(key, v, remotes) for v in values or given[key]):
                _save(sides, key, values, theirs)
                private.pop(key, None)
            else:
                private[key] = values
                sides.notes.append(
                    f"The git setting {key} holds inside this sandbox only, since it could make "
                    "the user's git run a program. To save it, use `unsandboxed: true`."
                )
    stamps[0] = real.common.stamp("config")
    sides.settings[:] = config.read_settings(real.own, sides.environment)
    local = config.readable(setting for setting in sides.settings if setting.local)
    given = config.skeleton(local) | local | private
    stamps[1] = inner.write("config", config.render(given))
    base.update(stamps=stamps, given=given, private=private)


def writable(values: config.Values) -> config.Values:
    """The keys that a sandbox may save as they are."""

    def passing(remotes: set[str]) -> config.Values:
        return {k: v for k, v in values.items() if all(rules.is_writable(k, x, remotes) for x in v)}

    return passing(config.remotes(passing(set())))


def urls(values: config.Values) -> list[str]:
    keys = (k for k in values if k.startswith("remote.") and k.endswith((".url", ".pushurl")))
    return [url for key in keys for url in values[key]]


def _save(sides: Sides, key: str, values: list[str], theirs: config.Values) -> None:
    def edit(*arguments: str) -> None:
        git("config", "--local", *arguments, git_dir=sides.real.own, succeeds=(0, 5))

    # A renamed remote keeps the token that the sandbox never saw.
    known = {rules.without_credentials(url): url for url in urls(theirs)}
    for url in urls({key: values}):
        if url not in known:
            edit("--add", UNCONFIRMED, url)
            sides.notes.append(
                f"A command set {key} to {rules.without_credentials(url)}. fuse lists that URL in "
                f"the repository's {UNCONFIRMED}, and asks before it gets any credentials."
            )
    edit("--unset-all", "--", key)
    for value in values:
        edit("--add", "--", key, known.get(value, value))
