"""What transcribers write beside the speech: time stamps, speaker labels and notes.

Prose has colons, clock times and parentheses too, so only what is certain is removed. What may or
may not be speech stays, and `doubtful_spans` lets alignment ask the audio.
"""

import re
from collections import Counter

from lfmmi.text.unspaced import has_unspaced

_TIME = r"[0-9]{1,3}(?::[0-9]{2}){1,3}(?:[.,;-][0-9]{1,3}(?![0-9:]))?"
_TIMES = rf"{_TIME}(?:\s*(?:-+>?|[,\u2013\u2014])\s*{_TIME})?"
_SECONDS = r"[0-9]+\.[0-9]+s?"
# With the stamps go the headings of LRC lyrics, and the notes that mark a song in subtitles.
_STAMP = re.compile(
    rf"\[\s*(?:{_TIMES}|{_SECONDS})\s*\]|<{_TIME}>|\{{{_TIME}\}}|#{_TIME}#"
    rf"|^{_SECONDS}\s*(?:-+>?|\u2013)\s*{_SECONDS}:?(?=\s)|^\[(?:ar|ti|al|by|offset):.*\]$|[\u2669-\u266c]"
    rf"|\((?=00?:|[0-9]+:[0-9]+:){_TIMES}\)|(?<=\S )00:[0-9]{{2}}:[0-9]{{2}}(?:[.,][0-9]+)?(?!\S)"
)
_LEADING_TIME = re.compile(rf"\(?({_TIMES})\)?(?:\s*[-:|\u2013\u2014](?=\s))?(?:\s+|$)")
_NAME_THEN_TIME = re.compile(rf"(.{{1,40}}?)\s+\(?({_TIME})\)?:?")

# One word in brackets is a tag, such as [noise], which a model may have. It stays.
_NOTE = re.compile(
    r"\[[^\[\]]{1,300}\]|\{[^{}]{1,300}\}|(?<!<)<(?=[^\W\d])[^<>\n]{1,80}(?<! )>(?!>)"
)
_ASIDE = re.compile(
    r"\([^()\n]{1,80}\)|\*[^*\n]{1,40}\*|[\uff08\uff3b\u3010][^\n]{1,20}?[\uff09\uff3d\u3011]"
)
_SOUND = re.compile(
    r"((all|both|audience|crowd|he|she|they|background|long) )?"
    r"(laugh(s|ter|ing)?|chuckl(es|ing)|cough(s|ing)?|sighs?|applause|music( playing| plays)?|"
    r"noise|pause|silence|inaudible|unintelligible|indistinct|cross-?talk|clears( \w+)? throat|"
    r"笑声?|掌声|拍手|音[乐楽樂])\.?",
    re.IGNORECASE,
)
_MAX_NOTE_WORDS = 4

# Before it may stand a dash, or the >> of television; after it a remark, as in "Ana (softly):".
_LABEL = re.compile(
    r"(?:>>+|[-\u2013\u2014])?\s*[*_]{0,2}"
    r"(?P<name>[^\W\d_][\w .'\u2019#&\u0300-\u0e4e-]{0,39}?|\[\w+\])"
    r"\s*(?:\([^()]{0,40}\))?[*_]{0,2}\s*(?::[*_]{0,2}(?:\s+|$)|\uff1a\s*|:(?=[^\W\d_]))"
)
_ROLE = re.compile(
    r"(speaker|interviewer|spk|sprecher|locuteur|hablante|participant|voice|[sp]|说话人|話者)"
    r"[ _#]*[0-9]+|"
    r"speaker[ _][a-z]|(unknown )?speaker|interviewe[re]|moderator|narrator|respondent|\[\w+\]",
    re.IGNORECASE,
)
_NUMBERED_SPEAKER = re.compile(r"speaker[ _]?[0-9]+", re.IGNORECASE)  # It needs no colon.
# These are read aloud, however often they begin a line.
_HEADING = re.compile(
    r"(note|warning|caution|important|remember|example|tip|chapter|part|book|section|step|rule|"
    r"lesson|question|answer|first|second|third|(mon|tues|wednes|thurs|fri|satur|sun)day|dear)\b.*|"
    r".*\b(said|says|asked|replied|wrote)|.*[说說道问問曰是は]",
    re.IGNORECASE,
)
_NAME_PARTICLES = {"van", "von", "de", "der", "den", "da", "di", "del", "la", "le", "al", "bin"}
_MAX_NAME_WORDS = 4
_MAX_UNSPACED_NAME = 6


def without_annotations(lines: list[str]) -> list[str]:
    """As many lines, with only what may have been spoken."""
    lines = _without_times([_STAMP.sub(" ", line).strip() for line in lines])
    text = _NOTE.sub(_blank_note, "\n".join(lines))
    lines = [_without_sounds(line.strip()) for line in text.split("\n")]
    # A time may also follow the speaker's name.
    lines = _without_times(without_speakers(lines))
    return [re.sub(r"^>>+\s*", "", line) for line in lines]


def doubtful_spans(line: str) -> list[tuple[int, int]]:
    """Where a line has what may be a speaker's name or a note, and may as well be speech."""
    spans = [aside.span() for aside in _ASIDE.finditer(line)]
    if (label := _LABEL.match(line)) and len(label["name"].split()) <= _MAX_NAME_WORDS:
        spans.append(label.span())
    return spans


def _blank_note(note: re.Match[str]) -> str:
    if len(note[0].split()) == 1 or "\n\n" in note[0]:
        return note[0]
    return "\n" * note[0].count("\n") or " "


def _without_sounds(line: str) -> str:
    """Parentheses hold a note if they name a sound, or are a short line that is no sentence."""
    is_short = len(line.split()) <= _MAX_NOTE_WORDS and not re.search(r"[.!?\u3002]", line)
    if is_short and _ASIDE.fullmatch(line) and line[0] != "*":
        return ""
    return _ASIDE.sub(_blank_sound, line).strip()


def _blank_sound(aside: re.Match[str]) -> str:
    return " " if _SOUND.fullmatch(aside[0][1:-1].strip()) else aside[0]


def _without_times(lines: list[str]) -> list[str]:
    """Remove the times that begin lines, or follow a name, unless they may be times of day."""
    stamps: dict[int, tuple[str, str]] = {}  # For each line, its time and the rest of it.
    for index, line in enumerate(lines):
        if match := _LEADING_TIME.match(line):
            stamps[index] = match[1], line[match.end() :]
        elif (match := _NAME_THEN_TIME.fullmatch(line)) and _is_name(match[1]):
            stamps[index] = match[2], ""
    from_zero = any(re.match(r"00?:|0[0-9]:[0-9]+[:.,]", time) for time, _ in stamps.values())
    unlike_prose = sum(time == lines[i] or time.count(":") > 1 for i, (time, _) in stamps.items())
    if not from_zero and unlike_prose < 2:
        return lines
    lines = list(lines)
    for index, (time, rest) in stamps.items():
        lines[index] = rest
        if "-->" in time and index and lines[index - 1].isdigit():  # The number of a cue.
            lines[index - 1] = ""
    return lines


def without_speakers(lines: list[str]) -> list[str]:
    """As many lines, without the labels that are surely speakers' names."""
    labels = {
        index: label
        for index, line in enumerate(lines)
        if (label := _LABEL.match(line)) and not _HEADING.fullmatch(label["name"])
    }
    turns = Counter(label["name"] for label in labels.values())
    spoken_lines = sum(map(bool, lines))
    names = {name for name in turns if _is_name(name)}
    named_turns = sum(turns[name] for name in names)
    # In a dialogue names come again, or every line is a name and a sentence. A novel that quotes
    # a few lines of one is no dialogue.
    sentences = sum(
        label["name"] in names and _begins_a_sentence(lines[index][label.end() :])
        for index, label in labels.items()
    )
    names_recur = named_turns > len(names) and 20 * named_turns >= spoken_lines
    is_dialogue = names_recur or sentences == spoken_lines > 1
    # A name in lower case, or of another shape, shows only by taking turns with others.
    takes_turns = len(labels) == spoken_lines > len(turns) > 1
    lines = ["" if _NUMBERED_SPEAKER.fullmatch(line) else line for line in lines]
    for index, label in labels.items():
        name, rest = label["name"], lines[index][label.end() :]
        stands_out = name in names and name.isupper() and (" " not in name or not rest.isupper())
        is_short = len(name.split()) <= 2
        if (
            _ROLE.fullmatch(name)
            or stands_out
            or (is_dialogue and name in names)
            or (takes_turns and is_short)
        ):
            lines[index] = rest
    return lines


def _begins_a_sentence(text: str) -> bool:
    return text[:1].isalpha() and not text[0].islower()


def _is_name(text: str) -> bool:
    """Whether it is short, and has no word in lower case."""
    if has_unspaced(text):
        return len(text) <= _MAX_UNSPACED_NAME
    words = [word for word in text.split() if word not in _NAME_PARTICLES]
    return (
        0 < len(words) <= _MAX_NAME_WORDS
        and text[0].isalpha()
        and not any(word[0].islower() for word in words)
    )
