class UserError(ValueError):
    """A mistake in a command, config or file. The command line prints it with no traceback."""
