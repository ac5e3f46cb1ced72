"""Finding the recordings in a folder."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from lfmmi.audio.formats import AUDIO_SUFFIXES
from lfmmi.files.missing import unreadable
from lfmmi.files.text import StrPath
from lfmmi.text.transcripts import TRANSCRIPT_SUFFIXES

logger = logging.getLogger(__name__)

# Transcripts and results lie beside recordings as a matter of course, and are not reported.
_TEXT_SUFFIXES = (*TRANSCRIPT_SUFFIXES, ".ctm", ".textgrid", ".tsv", ".json")
_MAX_NAMED = 10


def recordings_under(folder: StrPath) -> list[str]:
    """The audio and video files among `visible_files(folder)`. A warning names the others."""
    paths = list(visible_files(folder))
    warn_of_other_files(folder, paths)
    return list(filter(is_recording, paths))


def visible_files(folder: StrPath) -> Iterator[str]:
    """In order, through subfolders and links, without hidden files such as macOS's `._a.wav`."""

    def refuse(error: OSError) -> None:
        raise unreadable(error.filename, error) from None

    visited = set()
    for parent, subfolders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:  # A link has led back here.
            subfolders.clear()
            continue
        visited.add(real_path)
        subfolders[:] = _visible(subfolders)
        for name in _visible(names):
            yield os.path.join(parent, name)


def is_recording(path: str) -> bool:
    return path.lower().endswith(AUDIO_SUFFIXES)


def warn_of_other_files(folder: StrPath, paths: Iterable[str]) -> None:
    """Name the files that are neither recordings nor text, since they may be audio after all."""
    by_suffix = defaultdict(list)
    for path in paths:
        if not is_recording(path) and not path.lower().endswith(_TEXT_SUFFIXES):
            by_suffix[os.path.splitext(path)[1].lower()].append(os.path.relpath(path, folder))
    for names in by_suffix.values():
        listed = ", ".join(names[:_MAX_NAMED])
        if len(names) > _MAX_NAMED:
            listed += f" and {len(names) - _MAX_NAMED} more"
        logger.warning(
            "%s: skipped %s. If that is audio, give it the suffix of its format.", folder, listed
        )


def _visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))
