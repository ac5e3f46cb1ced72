"""Bringing a checkpoint of any earlier release to today's format.

To change the format, raise `FORMAT`, add a function to `_MIGRATIONS`, and add a fixture to
`tests/fixtures/checkpoints/`.
"""

from collections.abc import Callable
from typing import Any

from lfmmi.models.table import portable_spec

FORMAT = 2

# What a run that 976bd8c stopped did not save. It had one optimiser, and saved only between a
# batch and the validation that follows it.
_PROGRESS_OF_976BD8C = {
    "optimizer": "AdamW",
    "validated": False,
    "epoch_ended": False,
    "should_stop": False,
}


def migrate(checkpoint: dict[str, Any]) -> None:
    """Rewrite a checkpoint's contents in place. One of today's format stays as it is."""
    description = checkpoint["lfmmi"]
    for version in range(description["format"], FORMAT):
        _MIGRATIONS[version](checkpoint)
        description["format"] = version + 1


def _from_format_1(checkpoint: dict[str, Any]) -> None:
    description = checkpoint["lfmmi"]
    description["provenance"] = {"version": None}
    # It may name `decode.*` files by their paths. They stay, since they may still be there.
    description["left_out"] = {}
    description["model"] = portable_spec(description["model"])
    if description["features"]["normalize"] == "auto":  # Only a hand-built system leaves it open.
        description["features"]["normalize"] = "mean"
    # A model fine-tuned from an `hf:` one was known by these values alone.
    decode = description["decode"]
    if (decode.get("beam"), decode.get("min_active"), decode.get("lattice_beam")) == (8, 4, 0):
        decode["widen_beams"] = True
    if "progress" in checkpoint:
        checkpoint["progress"] = _PROGRESS_OF_976BD8C | checkpoint["progress"]


# _MIGRATIONS[n] turns format n into format n + 1.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], None]] = {1: _from_format_1}
