"""The sandbox's back end for machines that forbid user namespaces. See docs/landlock.md."""
