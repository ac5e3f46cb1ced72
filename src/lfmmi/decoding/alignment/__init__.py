"""Finding when the words of a known text are spoken."""
