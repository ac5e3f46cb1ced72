"""Pronunciation dictionaries: Kaldi's, CMUdict's and the Montreal Forced Aligner's."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.files.text import StrPath, read_lines
from lfmmi.words import Vocabulary, in_case, is_tag

Entries = dict[str, dict[tuple[str, ...], float]]  # Word, then phones, to probability.

_VARIANT = re.compile(r"(.+)\(\d+\)")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COMMENT = re.compile(r";;;|#+(\s|$)")
_MOST_NUMBERS = 4  # A probability, then the three silence terms of lexiconp_silprob.txt.


@dataclass(frozen=True)
class Lexicon:
    """Each word's pronunciations with their probabilities, in the file's order."""

    entries: Entries
    silence_phone: str | None = None  # From a Kaldi directory's optional_silence.txt.

    @classmethod
    def read(cls, path: StrPath) -> Lexicon:
        """Read a lexicon file, or a Kaldi dict directory."""
        path = Path(path)
        if not path.is_dir():
            return cls(_read_entries(path))
        files = [path / name for name in ("lexiconp.txt", "lexicon.txt") if (path / name).exists()]
        if not files:
            raise InputError(
                f"{path}: holds neither lexiconp.txt nor lexicon.txt. "
                "Give a lexicon file or a Kaldi dict directory, such as data/local/dict."
            )
        silence_file = path / "optional_silence.txt"
        if not silence_file.exists():
            return cls(_read_entries(files[0]))
        silence = [phone for _, line in read_lines(silence_file) for phone in line.split()]
        if len(silence) != 1:
            raise InputError(f"{silence_file}: holds {len(silence)} phones. List exactly one.")
        return cls(_read_entries(files[0]), silence[0])

    def normalized(self, normalize: Callable[[str], str]) -> Entries:
        """The entries, with words such as `'em` and `Mr.` again as `normalize` spells them."""
        listed, added = Vocabulary(self.entries), Entries()
        for word, options in self.entries.items():
            if not ((word.isalpha() and listed.case) or is_tag(word)):
                plain = normalize(word)
                if len(plain.split()) == 1 and plain not in listed:
                    added.setdefault(in_case(plain, listed.case), {}).update(options)
        return self.entries | added

    @property
    def phones(self) -> set[str]:
        return {phone for options in self.entries.values() for each in options for phone in each}


def _read_entries(path: Path) -> dict[str, dict[tuple[str, ...], float]]:
    lines = [(n, line.split()) for n, line in read_lines(path) if not _COMMENT.match(line)]
    if not lines:
        raise InputError(f"{path}: the lexicon is empty. Give lines such as 'ONE W AH N'.")
    # Phones may be numbered, so whole numbers alone do not show a column of probabilities.
    second = {fields[1] for _, fields in lines if len(fields) > 1}
    weighted = (
        path.name.startswith("lexiconp")
        or second == {"1"}
        or any("." in field and _NUMBER.fullmatch(field) for field in second)
    )
    entries: dict[str, dict[tuple[str, ...], float]] = {}
    for number, (word, *rest) in lines:
        if variant := _VARIANT.fullmatch(word):
            word = variant[1]
        # CMUdict's trailing comments and Kaldi's disambiguation symbols both start with #.
        rest = list(takewhile(lambda field: field[0] != "#", rest))
        numbers = len(list(takewhile(_NUMBER.fullmatch, rest))) if weighted else 0
        if numbers and (numbers != _MOST_NUMBERS or numbers == len(rest)):
            numbers = 1
        probability = float(rest[0]) if numbers else 1.0
        if not 0 < probability <= 1:
            raise InputError(
                f"{path}:{number}: the probability of {word!r} is {rest[0]}. "
                "Give one above 0 and at most 1."
            )
        phones = tuple(rest[numbers:])
        if not phones:
            raise InputError(
                f"{path}:{number}: {word!r} has no phones. Add them, or remove the line."
            )
        options = entries.setdefault(word, {})
        options[phones] = max(probability, options.get(phones, 0.0))
    return entries
