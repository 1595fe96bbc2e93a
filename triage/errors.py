"""The one error that users are shown without a traceback."""


class InputError(ValueError):
    """A policy, file or argument that cannot be used. Says where, what, and what to do."""
