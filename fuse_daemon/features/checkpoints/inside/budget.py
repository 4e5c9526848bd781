"""Decides which files the store takes when there are too many, or they are too large."""

from collections.abc import Mapping

from fuse_daemon.features.checkpoints.inside.scan import Scanner, ancestors

# New and changed files that git does not ignore, in one snapshot.
MAX_FILES = 200_000
MAX_BYTES = 1 << 30
# A larger file counts as data, as ignored files do.
MAX_FILE_BYTES = 32 << 20
# All the data of a workspace.
MAX_DATA_FILES = 20_000
MAX_DATA_BYTES = 256 << 20
# A folder with more files than this is left out as a whole, and is not searched again.
_MAX_NAMED_FILES = 1000


def ignored_groups(scanner: Scanner, paths: set[str]) -> dict[str, str]:
    """For each ignored path, the outermost ignored folder above it, or else the path itself."""
    parents = {path: path[: path.rfind("/") + 1] for path in paths}
    above = {parent: ancestors(f"{parent}.") for parent in set(parents.values())}
    ignored = scanner.ignored({folder[:-1] for folders in above.values() for folder in folders})
    outermost = {
        parent: next((folder for folder in folders if folder[:-1] in ignored), "")
        for parent, folders in above.items()
    }
    groups = {path: outermost[parent] for path, parent in parents.items() if outermost[parent]}
    return groups | {path: path for path in scanner.ignored(paths - groups.keys())}


def leave_out(
    sizes: Mapping[str, int], group_of: Mapping[str, str], max_files: int, max_bytes: int
) -> tuple[set[str], set[str]]:
    """The files that do not fit, and the groups that are left out whole.

    Small groups go first, so that one large folder cannot crowd out all else.
    """
    if len(sizes) <= max_files and sum(sizes.values()) <= max_bytes:
        return set(), set()
    groups: dict[str, list[str]] = {}
    for path in sizes:
        groups.setdefault(group_of.get(path) or [*ancestors(path), path][0], []).append(path)
    totals = {name: sum(sizes[path] for path in paths) for name, paths in groups.items()}
    files, folders = set(), set()
    for name in sorted(groups, key=lambda name: (len(groups[name]) // 1000, totals[name], name)):
        paths = groups[name]
        if len(paths) > _MAX_NAMED_FILES and (len(paths) > max_files or totals[name] > max_bytes):
            files.update(paths)
            folders.add(name)
            continue
        for path in sorted(paths, key=lambda path: (sizes[path], path)):
            if max_files > 0 and sizes[path] <= max_bytes:
                max_files, max_bytes = max_files - 1, max_bytes - sizes[path]
            else:
                files.add(path)
    return files, folders
