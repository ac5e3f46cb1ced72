"""Transcripts as people have them, reduced to the words that were spoken.

The content tells the kind of file, whatever its name: subtitles, timed labels or plain text. Each
word stays on its line, so that a line number means the same in the result as in the file.
"""

import re
from collections.abc import Iterable

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_line_blocks
from lfmmi.text.annotations import without_annotations
from lfmmi.text.label_files import nist_lines, textgrid_lines
from lfmmi.text.timed_text import label_lines, subtitle_lines

# Those of a folder's transcripts, in order of preference.
TRANSCRIPT_SUFFIXES = (".lab", ".txt", ".srt", ".vtt", ".ass", ".ssa")
_MARKUP = re.compile(
    r'\s*(<\?xml|<!doctype|<(html|sami|tt)[\s>]|(\[\s*)?\{\s*"[^"]*"\s*:)', re.IGNORECASE
)


def read_transcript(path: StrPath) -> str:
    """The `spoken_text` of a file."""
    text = "\n".join(line for _, lines in read_line_blocks(path) for line in lines)
    return spoken_text(text, str(path))


def spoken_text(text: str, name: str = "The text") -> str:
    """The text without its times, markup, speaker labels and notes. Errors call it by `name`."""
    # The patterns would take quadratic time over a long run of spaces.
    text = re.sub(r"([^\S\r\n]{2})[^\S\r\n]+", r"\1", text.replace("\ufeff", ""))
    lines = [line.strip() for line in re.split(r"\r\n|\r|\n", text)]
    if _MARKUP.match(text):
        raise InputError(
            f"{name}: is XML, HTML or JSON, whose markup would be taken for words. Export it as "
            "plain text, or as SubRip or WebVTT subtitles."
        )
    for reader in (subtitle_lines, textgrid_lines, nist_lines, label_lines):
        if (timed := reader(lines, name)) is not None:
            lines = _on_their_lines(timed)
            break
    return "\n".join(without_annotations(lines))


def _on_their_lines(timed: Iterable[tuple[int, str]]) -> list[str]:
    """Text that the file holds out of the order of its times joins the line spoken before it."""
    lines: list[str] = []
    for index, text in timed:
        if index < len(lines):
            lines[-1] += f" {text}"
        else:
            lines += [""] * (index - len(lines)) + [text]
    return lines
