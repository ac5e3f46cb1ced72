"""The one error that means "your input is wrong"."""


class InputError(ValueError):
    """A user's mistake. The message names the file, line or utterance, and the remedy.

    Commands print the message alone, with no traceback.
    """
