"""Programs that stand in for git and ssh inside a sandbox. They use the standard library alone.

They make git convenient there, and guard nothing: a command can always go around them.
"""
