"""Bringing a stored `Lang` of an earlier format up to today's.

tests/fixtures/lang holds Langs of every format, as the releases wrote them.
"""

from typing import Any

from lfmmi.errors import check_format

FORMAT = 3


def migrated(state: dict[str, Any]) -> dict[str, Any]:
    """The state in today's format. The argument is left unchanged."""
    check_format("The stored Lang", state["format"], FORMAT)
    if state["format"] < 3:
        state = _with_every_key(state)
    return state


def _with_every_key(state: dict[str, Any]) -> dict[str, Any]:
    """Format 2 left out the keys of whatever was not in use. Format 1 is a part of format 2."""
    unused: dict[str, dict[str, Any]] = {
        "phones": {"g2p": None, "compounds": {}},
        "subwords": {"whole_tags": False},
    }
    units = unused.get(state["kind"], {}) | state["units"]
    return {"word_loop": None, **state, "units": units, "format": 3}
