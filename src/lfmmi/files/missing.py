"""What to tell a user about a path that cannot be read."""

import difflib
import os
from itertools import islice
from pathlib import Path

from lfmmi.errors import InputError

_MOST_NAMES = 20_000  # A folder of audio may hold millions.
_LEAST_LIKENESS = 0.75


def unreadable(path: str | os.PathLike[str], error: OSError) -> InputError:
    """The error for a failed read of a path that a user typed."""
    reason = error.strerror or error
    return InputError(f"{path}: cannot be read ({reason}). {path_advice(path)}")


def path_advice(path: str | os.PathLike[str], otherwise: str = "Check the path.") -> str:
    """A sentence that offers the existing path nearest to a missing one, if any is near.

    It is for paths that a user typed. Beside a file that a table lists lie other utterances'
    files, which look like typos and are not; and each call reads a folder.
    """
    mended = Path()
    # A shell leaves the ~ of `data.train=~/corpus` as it is.
    for part in Path(os.path.expanduser(path)).parts:
        if not os.path.exists(mended / part):
            if (near := _nearest_name(mended, part)) is None:
                return otherwise
            part = near
        mended /= part
    return otherwise if mended == Path(path) else f"Did you mean {mended}?"


def _nearest_name(folder: Path, name: str) -> str | None:
    try:
        with os.scandir(folder) as entries:
            names = {each.name.casefold(): each.name for each in islice(entries, _MOST_NAMES)}
    except (OSError, ValueError):
        return None
    wanted = name.casefold()
    # A wrong case or a missing extension is likelier than a wrong letter.
    close = sorted(each for each in names if f"{each}.".startswith(f"{wanted}."))
    close = close or difflib.get_close_matches(wanted, names, n=1, cutoff=_LEAST_LIKENESS)
    # A broken link is listed too.
    return names[close[0]] if close and os.path.exists(folder / names[close[0]]) else None
