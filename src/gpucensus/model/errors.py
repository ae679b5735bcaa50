class InputError(ValueError):
    """An argument or a file that cannot be used. The message is one line, and names the cause."""
