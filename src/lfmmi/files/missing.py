"""What to tell a user about a path that cannot be read."""

import difflib
import os
from itertools import islice
from pathlib import Path

from lfmmi.errors import InputError

_MAX_NAMES = 20_000  # A folder of audio may hold millions.
_MIN_SIMILARITY = 0.75


def unreadable(path: str | os.PathLike[str], error: OSError) -> InputError:
    """The error for a failed read of a path that a user typed."""
    reason = error.strerror or error
    return InputError(f"{path}: cannot be read ({reason}). {path_advice(path)}")


def path_advice(path: str | os.PathLike[str], otherwise: str = "Check the path.") -> str:
    """A sentence that offers the existing path nearest to a missing one, if any is near.

    Use it only for paths that a user typed, not for those that a table lists. There the similar
    names are other utterances' files, and reading a folder for each would be slow.
    """
    corrected = Path()
    # A shell leaves the ~ of `data.train=~/corpus` as it is.
    for part in Path(os.path.expanduser(path)).parts:
        if not os.path.exists(corrected / part):
            if (near := _nearest_name(corrected, part)) is None:
                return otherwise
            part = near
        corrected /= part
    return otherwise if corrected == Path(path) else f"Did you mean {corrected}?"


def _nearest_name(folder: Path, name: str) -> str | None:
    try:
        with os.scandir(folder) as entries:
            names = {entry.name.casefold(): entry.name for entry in islice(entries, _MAX_NAMES)}
    except (OSError, ValueError):
        return None
    wanted = name.casefold()
    # A wrong case or a missing extension is likelier than a wrong letter.
    close = sorted(other for other in names if f"{other}.".startswith(f"{wanted}."))
    close = close or difflib.get_close_matches(wanted, names, n=1, cutoff=_MIN_SIMILARITY)
    # Do not suggest a broken link.
    return names[close[0]] if close and os.path.exists(folder / names[close[0]]) else None
