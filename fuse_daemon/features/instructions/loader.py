"""Reads instruction files with their imports, within one budget. The same text is taken once."""

import os
from pathlib import Path

from msgspec import Struct

from fuse_daemon.core.config.fields import expand_home
from fuse_daemon.core.errors import BadRequest, Forbidden, FuseError
from fuse_daemon.core.front_matter import parse_markdown
from fuse_daemon.core.repository import resolve_inside
from fuse_daemon.core.setup_items import SetupItem, faulty
from fuse_daemon.core.text_files import decode_utf8
from fuse_daemon.engine.repository_files import RepositoryFiles
from fuse_daemon.features.instructions.imports import imports_in, is_plainly_a_file
from fuse_proto.text import one_line

MAX_FILE_BYTES = 64 << 10
MAX_FILES = 200
MAX_HOPS = 4


class InstructionFile(Struct, frozen=True):
    path: Path
    text: str
    # The user's own, which is read on the host.
    personal: bool

    @property
    def source(self) -> str:
        return one_line(str(self.path))

    def __str__(self) -> str:
        whose = "Personal" if self.personal else "Project"
        return f"{whose} instructions from {self.source}:\n{self.text}"


class PathRuleFile(Struct, frozen=True):
    """A rule file that applies only to the files that its globs match."""

    path: Path
    personal: bool
    globs: list[str]


class InstructionLoader:
    def __init__(self, files: RepositoryFiles, room: int, known: dict[str, Path]) -> None:
        """`known` has the file of each text that the model has already."""
        self.items: list[SetupItem] = []
        self.known, self.room = dict(known), room
        self._files, self._budget = files, room
        self._visited: set[Path] = set()

    async def load(self, path: Path, personal: bool, hops: int = 0) -> list[InstructionFile]:
        """The file, then what it imports."""
        if (real := Path(os.path.realpath(path))) in self._visited:
            if not hops:
                self._note(path, "it is the same file as another, and is sent once.")
            return []
        self._visited.add(real)
        if len(self._visited) > MAX_FILES:
            self._fault(path, f"it was not read, as {MAX_FILES} files have been.")
            return []
        try:
            whole = await self._text(path, personal)
        except FuseError as error:
            self._fault(path, f"it was not read: {error}")
            return []
        if not whole.strip() or (key := whole.strip()) in self.known:
            same = self.known.get(whole.strip())
            self._note(path, f"it has the same text as {same}." if same else "it is empty.")
            return []
        self.known[key] = path
        text = self._fitted(path, whole)
        loaded = [InstructionFile(path, text.strip(), personal)] if text.strip() else []
        for line, written in imports_in(text):
            target = self._import(real.parent, written, personal, hops, f"{path}:{line}")
            loaded += await self.load(target, personal, hops + 1) if target else []
        return loaded

    async def path_rule(self, path: Path, personal: bool) -> PathRuleFile | None:
        """None if the rule file applies everywhere, or if `load` will find it faulty."""
        try:
            content = (await self._content(path, personal))[:MAX_FILE_BYTES]
            text = decode_utf8(content, whole=False)
            globs = parse_markdown(text.encode(), ("paths",)).items("paths", spaces_divide=False)
        except FuseError:
            return None
        return PathRuleFile(path, personal, globs) if globs else None

    async def _content(self, path: Path, personal: bool) -> bytes:
        if not personal:
            return await self._files.read(path, MAX_FILE_BYTES + 1)
        # A link in the user's own set-up is theirs, but an import must not send a key to the model.
        if not os.path.isfile(real := resolve_inside(Path("/"), path)):
            raise BadRequest("it is not a regular file.")
        try:
            with open(real, "rb") as file:
                return file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise BadRequest(f"{error.strerror}.") from None

    async def _text(self, path: Path, personal: bool) -> str:
        content = await self._content(path, personal)
        whole = len(content) <= MAX_FILE_BYTES
        text = decode_utf8(content[:MAX_FILE_BYTES], whole=whole)
        if not whole:
            self._fault(path, f"it was cut, as a file holds {MAX_FILE_BYTES >> 10} KiB at most.")
        return text

    def _fitted(self, path: Path, text: str) -> str:
        content = text.encode()
        kept = content[: self.room]
        self.room -= len(kept)
        if len(kept) < len(content):
            limit = f"instructions hold {self._budget >> 10} KiB at most"
            self._fault(path, f"it was {'cut' if kept else 'left out'}, as {limit}.")
        if kept:
            size = f"{len(kept)} bytes"
            self.items.append(SetupItem("instructions", "loaded", str(path), detail=size))
        return kept.decode(errors="ignore")

    def _import(
        self, folder: Path, written: str, personal: bool, hops: int, source: str
    ) -> Path | None:
        target = Path(os.path.normpath(folder / expand_home(written, str(self._files.home))))
        try:
            # Before a look at the disk, whose answer would tell what lies outside.
            if not personal:
                self._files.resolve(target)
            if os.path.isdir(target):
                self._note(source, f"@{written} is a folder, so it is not imported.")
                return None
            if not os.path.exists(target):
                raise BadRequest("there is no such file.")
            if hops >= MAX_HOPS:
                raise Forbidden(f"imports go {MAX_HOPS} files deep at most.")
        except FuseError as error:
            # `@/components` is a web project's name for its own source.
            is_alias = written[0] == "/" and not os.path.isdir(Path(*target.parts[:2]))
            if (isinstance(error, Forbidden) and not is_alias) or is_plainly_a_file(written):
                self._fault(source, f"@{written} was not imported: {error}")
            return None
        return target

    def _fault(self, source: Path | str, detail: str) -> None:
        self._list(faulty("instructions", source, detail))

    def _note(self, path: Path | str, detail: str) -> None:
        self._list(SetupItem("instructions", "unused", str(path), detail=detail))

    def _list(self, item: SetupItem) -> None:
        if len(self.items) < 2 * MAX_FILES:
            self.items.append(item)
