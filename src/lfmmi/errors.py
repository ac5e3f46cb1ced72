"""The one error that means "your input is wrong", and the refusal of formats from the future."""


class InputError(ValueError):
    """Bad input. The message names the file, line or utterance, and says what to do.

    Commands print the message alone, with no traceback.
    """


def check_format(what: object, found: int, newest: int, remedy: str = "Upgrade lfmmi.") -> None:
    """Refuse something stored by a later release."""
    if found > newest:
        raise InputError(
            f"{what} has format {found}, and this lfmmi reads up to {newest}. {remedy}"
        )
