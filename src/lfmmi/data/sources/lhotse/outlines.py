"""What the reader needs to know of a cut, without building Lhotse's objects for every one.

A manifest's cuts come in a few layouts: the same keys, with values of the same types. Lhotse checks
the first MonoCut of each layout, and the others are read straight from their entries.
"""

from typing import Any, NamedTuple

from lfmmi.data.sources.lhotse.entries import Entry, to_cut

_MAX_LAYOUTS = 10_000


class _Supervision(NamedTuple):
    """These fields of Lhotse's SupervisionSegment."""

    id: Any
    recording_id: Any
    start: Any
    duration: Any
    channel: Any
    text: Any
    speaker: Any


class _MonoCut(NamedTuple):
    """These fields and properties of Lhotse's MonoCut."""

    id: Any
    duration: Any
    frame_shift: Any
    has_recording: bool
    supervisions: list[_Supervision]
    num_channels: int = 1


class CutParser:
    def __init__(self) -> None:
        self._checked_layouts: set[tuple[Any, ...]] = set()

    def parse(self, entry: Entry, parts: list[Entry]) -> Any:
        """Lhotse's cut, or an outline of it. `parts` is `nested(entry)`."""
        if entry["type"] != "MonoCut":
            return to_cut(entry)
        layout = _layout(parts)
        if layout in self._checked_layouts:
            return _outline(entry)
        cut = to_cut(entry)
        if len(self._checked_layouts) < _MAX_LAYOUTS:
            self._checked_layouts.add(layout)
        return cut


def _layout(parts: list[Entry]) -> tuple[Any, ...]:
    layout: list[Any] = []
    for part in parts:
        layout += part
        layout += map(type, part.values())
        if "name" in part:  # Of a transform, which Lhotse must know.
            layout.append(str(part["name"]))
    return tuple(layout)


def _outline(cut: Entry) -> _MonoCut:
    supervisions = [
        _Supervision(
            said["id"],
            said["recording_id"],
            said["start"],
            said["duration"],
            0 if said.get("channel") is None else said["channel"],
            said.get("text"),
            said.get("speaker"),
        )
        for said in cut.get("supervisions") or ()
    ]
    frame_shift = cut["features"]["frame_shift"] if cut.get("features") else None
    has_recording = cut.get("recording") is not None
    return _MonoCut(cut["id"], cut["duration"], frame_shift, has_recording, supervisions)
