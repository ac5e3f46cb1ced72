"""The text of subtitles and of label files.

Each reader takes a file's stripped lines. It returns (index of the line, its text) in the order
of time, or None if the file is of another kind.
"""

import csv
import html
import re
from typing import Any, NamedTuple

from lfmmi.errors import InputError

_SUBRIP_TIME = r"\d{1,2}:\d{1,2}:\d{1,2}[.,]\d{1,3}"
_SUBRIP_TIMING = re.compile(rf"{_SUBRIP_TIME}\s*-->\s*{_SUBRIP_TIME}(\s+\w+:\S+)*")
_VTT_BLOCK_WITHOUT_SPEECH = re.compile(r"WEBVTT.*|NOTE(\s.*)?|STYLE|REGION")
_VTT_RUBY_TEXT = re.compile(r"<rt>[^<]*(</rt>)?")  # It gives the reading of the word before it.
_VTT_WORD_TIME = re.compile(r"<[\d:]+\.\d+>")
_SOUND_CAPTION = re.compile(r"\[[^\[\]]*\]:?")
_MIN_CUE_MILLISECONDS = 50

_NUMBER = r"[0-9]{1,15}(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?"
_LABEL = re.compile(rf"({_NUMBER})(\s+)({_NUMBER})(?:\s+(.*))?")
# A spreadsheet saves them with quotes, commas or semicolons.
_TABLE_ROW = re.compile(r'"?[0-9]+[.,][0-9]+"?([\t;,])"?[0-9]+(?:[.,][0-9]+)?"?\1.{0,10000}')
# Audacity's range of frequencies, and the frame of HTK's master label file.
_NO_LABEL = re.compile(r'\\\s.*|#!MLF!#|".*\.(lab|rec)"|\.|')
_TITLES = re.compile(r'"?(start|begin)[\w ()]*"?[\s,;]"?(end|stop).*', re.IGNORECASE)
_HTK_SCORED = re.compile(r"(\S+)\s+-?\d+\.\d+(?:\s+(\S+)(?:\s+-?\d+\.\d+)?)?")
_SILENCES = {"", "sil", "sp", "pau", "h#", "epi", "<sil>", "!enter", "!exit"}
# Whole numbers count samples, or HTK's 100 ns. Fewer than this are more likely years or sums.
_MIN_SAMPLES = 4000


def subtitle_lines(lines: list[str], name: str) -> list[tuple[int, str]] | None:
    """Read SubRip, WebVTT or SubStation Alpha."""
    first = next(filter(None, lines), "")
    if first.startswith("WEBVTT"):
        kind, lines = "vtt", _vtt_cues(lines)
    elif first.lower() == "[script info]":
        kind = "ass"
    elif any("-->" in line and _SUBRIP_TIMING.fullmatch(line) for line in lines):
        kind = "srt"
    else:
        return None
    found: list[tuple[int, str]] = []
    previous = None
    for index, cue in sorted(_cues(lines, kind, name), key=lambda pair: pair[1].start):
        if not cue.is_text:
            continue
        shown = html.unescape(_VTT_WORD_TIME.sub("", cue.plaintext))
        texts = [text.strip() for text in _SOUND_CAPTION.sub(" ", shown).split("\n")]
        if previous is not None and found and _repeats(cue, previous, texts, found[-1][1]):
            texts[0] = ""
        if previous is None or (cue.start, cue.plaintext) != (previous.start, previous.plaintext):
            for offset, text in enumerate(texts, 1):
                if text:
                    found.append((index if kind == "ass" else index + offset, text))
        previous = cue
    return found


def _cues(lines: list[str], kind: str, name: str) -> list[tuple[int, Any]]:
    """Each of pysubs2's events, after the index of the line that has its times."""
    import pysubs2
    from pysubs2.formats.subrip import SubripFormat
    from pysubs2.formats.webvtt import WebVTTFormat

    # It takes any number that ends a cue for the next cue's. An empty tag keeps a spoken one.
    text = re.sub(r"(?m)^\d+$(?!\n.*-->)", r"\g<0>{}", "\n".join(lines))
    try:
        events = pysubs2.SSAFile.from_string(text, format_=kind).events
    except (pysubs2.Pysubs2Error, ValueError, IndexError, KeyError) as error:
        raise InputError(f"{name}: damaged subtitles ({error}). Export them again.") from None
    if kind == "ass":
        starts = [i for i, line in enumerate(lines) if line.startswith(("Dialogue:", "Comment:"))]
    else:
        time = WebVTTFormat.TIMESTAMP if kind == "vtt" else SubripFormat.TIMESTAMP
        starts = [i for i, line in enumerate(lines) if len(time.findall(line)) == 2]
        for index in sorted({i for i, line in enumerate(lines) if "-->" in line} - {*starts}):
            if lines[index][0].isdigit():
                raise InputError(
                    f"{name}:{index + 1}: the times {lines[index]!r} cannot be read. Write them as "
                    "00:01:02.500 --> 00:01:04.000."
                )
    return list(zip(starts, events, strict=False))


def _vtt_cues(lines: list[str]) -> list[str]:
    """Blank the comments and the cues' names, which pysubs2 takes for text of the cue before."""
    kept, is_speech = [], True
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if "-->" in line or not line:
            is_speech = True
        elif not before and ("-->" in after or _VTT_BLOCK_WITHOUT_SPEECH.fullmatch(line)):
            is_speech = False
        kept.append(_VTT_RUBY_TEXT.sub("", line) if is_speech else "")
    return kept


def _repeats(cue: Any, previous: Any, texts: list[str], last_text: str) -> bool:
    """Whether a cue begins by showing the last line again, as captions that scroll do."""
    scrolls = any(texts[1:]) or cue.duration < _MIN_CUE_MILLISECONDS
    return bool(scrolls and cue.start <= previous.end and texts[0] == last_text)


class _Label(NamedTuple):
    line: int
    start: float
    end: float
    text: str
    has_tab: bool


def label_lines(lines: list[str], name: str) -> list[tuple[int, str]] | None:
    """Read lines of a start, an end and a text, as Audacity, HTK and TIMIT have them."""
    lines = list(map(_with_tabs, lines))
    labels, others = [], []
    for index, line in enumerate(lines):
        if match := _LABEL.fullmatch(line):
            start, end = (float(time.replace(",", ".")) for time in match.group(1, 3))
            labels.append(_Label(index, start, end, match[4] or "", "\t" in match[2]))
        elif not _NO_LABEL.fullmatch(line) and not (index == 0 and _TITLES.fullmatch(line)):
            others.append(index)
    if len(others) >= len(labels) or not _are_times(labels, lines):
        return None
    if others:
        raise InputError(
            f"{name}:{others[0] + 1}: has no start and end time, as the other lines do. "
            "Add them, or remove the line."
        )
    labels.sort(key=lambda label: label.start)
    texts = _without_htk_scores([label.text for label in labels])
    return [
        (label.line, text)
        for label, text in zip(labels, texts, strict=True)
        if text.lower() not in _SILENCES
    ]


def _with_tabs(line: str) -> str:
    row = _TABLE_ROW.fullmatch(line)
    if row is None or (row[1] == "\t" and line[0] != '"') or (row[1] == "," and "." not in line):
        return line
    return "\t".join(next(csv.reader([line], delimiter=row[1])))


def _are_times(labels: list[_Label], lines: list[str]) -> bool:
    """A transcript may itself begin with two numbers."""
    if any(label.end < label.start for label in labels):
        return False
    has_fractions = any(not "".join(lines[label.line].split()[:2]).isdigit() for label in labels)
    has_tabs = all(label.has_tab for label in labels)
    has_words = any(character.isalpha() for label in labels for character in label.text)
    if has_tabs and (has_fractions or has_words):
        return True
    if not has_words or (len(labels) == 1 and labels[0].start != 0):
        return False
    return has_fractions or sum(label.end - label.start for label in labels) >= _MIN_SAMPLES


def _without_htk_scores(texts: list[str]) -> list[str]:
    """HTK's tools write `word score`, or `phone score word` with the word on its first phone."""
    matches = [match for text in texts if (match := _HTK_SCORED.fullmatch(text))]
    if len(matches) < max(len(texts), 2):
        return texts
    column = 2 if any(match[2] for match in matches) else 1
    return [match[column] or "" for match in matches]
