"""Errors whose message is written for the user; the command line prints them without a traceback."""


class StarnetError(Exception):
    """Something the user can mend. The message names the cause and the way out."""


class InputError(StarnetError, ValueError):
    """Data, a file or a setting that cannot be used as given."""


class DataWarning(UserWarning):
    """Rows or values were dropped or stood in for; the result stands, but the user should know."""
