"""Using torch in a forked process.

The threads that torch computes on do not survive a fork, but its OpenMP library believes that they
do, and the child's first parallel operation waits for them for ever. On one thread there is none.
"""

import os
import sys

_inherited_torch = False


def watch_forks() -> None:
    os.register_at_fork(after_in_child=_note_fork)


def avoid_inherited_threads() -> None:
    """Call this before computing with torch. It acts once in each process forked from torch's."""
    global _inherited_torch
    if _inherited_torch:
        sys.modules["torch"].set_num_threads(1)
        _inherited_torch = False


def _note_fork() -> None:
    global _inherited_torch
    _inherited_torch = sys.modules.get("torch") is not None
