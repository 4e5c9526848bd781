"""Git inside the sandbox, which never sees the real `.git`: it gets a mirror, copied both ways."""


class GitError(Exception):
    """Its message is safe to show."""


class Changing(GitError):
    """A file changed between the look at it and its lock. Looking again may succeed."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is being changed")
