"""`--worktree`: a work tree and branch of its own for a task."""
