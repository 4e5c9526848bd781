"""Shows events and asks as text, for one-shot tasks and the shell alike."""
