"""`fuse models`: the aliases, and which is the default."""

from fuse_daemon.app.commands.arguments import CommandParser
from fuse_daemon.app.commands.console import load_and_warn
from fuse_proto.text import one_line


def main(argv: list[str]) -> int:
    parser = CommandParser(
        "fuse models", description="List the model aliases; * marks the default."
    )
    parser.parse_args(argv)
    models = load_and_warn().config.models
    for alias, entry in sorted(models.aliases.items()):
        mark = "* " if alias == models.default else "  "
        print(f"{mark}{one_line(alias)}\t{one_line(entry.id or 'local')}")
    return 0
