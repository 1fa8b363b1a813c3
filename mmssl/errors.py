"""The error that users are meant to read."""


class MmsslError(Exception):
    """A fault that the user can mend. Commands print its message and no traceback."""
