"""The one rule for a lexicon that meets a trained model, whose phones it may write otherwise.

A phone that the model has is taken as it is. Any other is rewritten as the model would write it,
where only one reading is possible:

- in the model's Unicode form;
- in the model's case, if the lexicon's phones are all in the other case;
- with or without Kaldi's suffixes for word position, `_B`, `_I`, `_E` and `_S`;
- without its stress mark (`AH0`, or IPA's), if the model has none;
- with a stress mark, if the model has only one for that phone, or knows the word.

What is left is refused, with its cause. Only fine-tuning can learn a phone that is really new.
"""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

from lfmmi.errors import InputError
from lfmmi.lang.lexicon import Entries, phones_of
from lfmmi.lang.units.base import Units
from lfmmi.text.words import in_case, is_tag, letter_case

logger = logging.getLogger(__name__)

Pronunciation = tuple[str, ...]

_IPA_STRESS = "\u02c8\u02cc"
_PARTS = re.compile(rf"([{_IPA_STRESS}]?)(.+?)((?<=\D)\d)?(_[BIES])?", re.IGNORECASE | re.DOTALL)
_STRESS_MARKS = {"", "0", "1", "2", *_IPA_STRESS}  # Higher digits are tones.
# These are often in another case than the phones of speech.
_NON_SPEECH = {"sil", "silence", "sp", "spn", "nsn", "noise", "lau", "pau", "oov", "unk"}
# Two sets differ only in case if this share of the smaller is then in the other.
_MIN_SHARE_TO_RECASE = 0.8
# So much evidence is needed to say that a lexicon is in another alphabet.
_MIN_SHARED_WORDS = 3
_MIN_FOREIGN_PHONES = 10


class _Parts(NamedTuple):
    base: str
    mark: str  # Of stress or tone, or "".
    position: str  # Such as "_B", or "".


def _parts(phone: str) -> _Parts:
    found = _PARTS.fullmatch(normalize("NFC", phone))
    assert found is not None
    ipa_stress, base, digit, position = found.groups("")
    if base.lower() in _NON_SPEECH:
        base = base.lower()
    return _Parts(base, ipa_stress + digit, position.upper())


def _speech_bases(phones: Iterable[str]) -> set[str]:
    return {_parts(phone).base for phone in phones if not is_tag(phone)} - _NON_SPEECH


class PhoneMatcher:
    """Gives a lexicon's pronunciations in the phones of a trained model.

    Args:
        source: the lexicon's name, for messages.
        allow_new: keep the phones that the model has in no form, for it to learn.
    """

    def __init__(
        self, units: Units, entries: Entries, source: object, *, allow_new: bool = False
    ) -> None:
        self._units, self._entries, self._source = units, entries, source
        self._allow_new = allow_new
        # A dict, for its order. Copies of a phone have the phone's name.
        self._known = {units.name(token): _parts(units.name(token)) for token in units.ids.values()}
        self._by_parts = {parts: phone for phone, parts in self._known.items()}
        self._marks: defaultdict[str, set[str]] = defaultdict(set)
        for parts in self._by_parts:
            self._marks[parts.base].add(parts.mark)
        self._has_positions = any(parts.position for parts in self._by_parts)
        self._has_marks = any(parts.mark for parts in self._by_parts)
        self._readings: dict[tuple[str, str], list[str]] = {}
        self._has_logged = False

    def entries(self, words: Iterable[str] | None = None) -> Entries:
        """The pronunciations of these words of the lexicon, or of all."""
        return {
            word: self.pronunciations(word) for word in (self._entries if words is None else words)
        }

    def pronunciations(self, word: str) -> dict[Pronunciation, float]:
        """Those of one word of the lexicon, with their probabilities."""
        matched: dict[Pronunciation, float] = {}
        for written, probability in self._entries[word].items():
            for phones in self._matches(word, written):
                matched[phones] = max(probability, matched.get(phones, 0.0))
        return matched

    def _matches(self, word: str, written: Pronunciation) -> list[Pronunciation]:
        if all(phone in self._known for phone in written):
            return [written]
        if self._allow_new and self._is_another_alphabet:
            raise self._refusal(
                f"its phones, such as {' '.join(written)} for {word!r}, are another set than the "
                "model's. To train on them, use init_from in place of finetune_from."
            )
        slots = self._slots(written)
        for phone, readings in slots:
            if readings[0] not in self._known:
                self._check_new(word, phone, readings[0])
        if ambiguous := [slot for slot in slots if len(slot[1]) > 1]:
            found = self._listed(word, [readings for _, readings in slots])
            if not found:
                phone, readings = ambiguous[0]
                raise self._refusal(
                    f"{word!r} uses {phone!r}, which may be any of the model's "
                    f"{', '.join(readings)}. Add the stress or tone marks."
                )
        else:
            found = [tuple(readings[0] for _, readings in slots)]
        if found != [written] and not self._has_logged:
            self._has_logged = True
            logger.info(
                "%s: reading its phones as the model writes them, such as %s for %s.",
                self._source,
                " ".join(found[0]),
                " ".join(written),
            )
        return found

    def _slots(self, written: Pronunciation) -> list[tuple[str, list[str]]]:
        """Each phone, with all that it may be in the model's notation."""
        phones = [phone for phone in written if phone in self._known or phone not in _IPA_STRESS]
        phones = phones or list(written)
        positions = ["_B", *["_I"] * (len(phones) - 2), "_E"] if len(phones) > 1 else ["_S"]
        slots = []
        for key in zip(phones, positions, strict=True):
            if key not in self._readings:
                self._readings[key] = self._rewritten(*key)
            slots.append((key[0], self._readings[key]))
        return slots

    def _rewritten(self, phone: str, position_in_word: str) -> list[str]:
        if phone in self._known:
            return [phone]
        base, mark, position = parts = _parts(phone)
        if parts in self._by_parts:
            return [self._by_parts[parts]]
        if base not in _NON_SPEECH:
            base = in_case(base, self._new_case)
        position = (position or position_in_word) if self._has_positions else ""
        marks, own_marks = [mark], self._marks.get(base, set())
        if not mark and own_marks and "" not in own_marks:
            marks = sorted(own_marks)
        elif not self._has_tones and (own_marks == {""} or not self._has_marks):
            marks = [""]
        forms = [_Parts(base, mark, position) for mark in marks]
        if known := [self._by_parts[form] for form in forms if form in self._by_parts]:
            return known
        if forms == [parts]:
            return [phone]
        return [
            f"{base}{mark}{position}" if mark.isdigit() else f"{mark}{base}{position}"
            for mark in marks
        ]

    def _listed(self, word: str, slots: list[list[str]]) -> list[Pronunciation]:
        """The model's own pronunciations of the word that have one of each slot's phones."""
        units = self._units
        spellings = units.own_spellings(word) if units.lists(word) else ()
        listed = [tuple(map(units.name, spelling.tokens)) for spelling in spellings]
        return [
            phones
            for phones in listed
            if len(phones) == len(slots) and all(map(list.__contains__, slots, phones))
        ]

    def _check_new(self, word: str, written: str, rewritten: str) -> None:
        """Refuse a phone that the model lacks, unless it can be learnt and is surely new."""
        base, mark, _ = _parts(rewritten)
        recased = in_case(base, self._model_case)
        start = f"{word!r} uses {written!r}, which the model was not trained with"
        if base not in self._marks and recased in self._marks:
            raise self._refusal(
                f"{start}. It has {recased!r}, but the lexicon's phones are not simply the "
                "model's in another case."
            )
        if mark and self._marks.get(base) == {""}:
            raise self._refusal(
                f"{start}. It has {base!r}, and the digits look like tones, not stress marks. "
                "Remove them, or train a model with them."
            )
        if not self._allow_new:
            raise self._refusal(f"{start}.")

    def _refusal(self, cause: str) -> InputError:
        phones = " ".join(list(self._known)[:100])
        return InputError(f"{self._source}: {cause} The model's phones are: {phones}")

    @cached_property
    def _phones(self) -> Collection[str]:
        return phones_of(self._entries)

    @cached_property
    def _has_tones(self) -> bool:
        return any(_parts(phone).mark not in _STRESS_MARKS for phone in self._phones)

    @cached_property
    def _model_case(self) -> str | None:
        return letter_case(_speech_bases(self._known))

    @cached_property
    def _new_case(self) -> str | None:
        """The case to put the lexicon's phones in, if any. In SAMPA, S and s are two phones."""
        theirs, ours = _speech_bases(self._phones), _speech_bases(self._known)
        if {letter_case(theirs), self._model_case} != {"upper", "lower"}:
            return None
        shared = {in_case(base, self._model_case) for base in theirs} & ours
        enough = len(shared) >= _MIN_SHARE_TO_RECASE * min(len(theirs), len(ours))
        return self._model_case if enough else None

    @cached_property
    def _is_another_alphabet(self) -> bool:
        """Whether the lexicon shares no phone with the model, or respells most of its words."""

        def is_known(written: Pronunciation) -> bool:
            return all(readings[0] in self._known for _, readings in self._slots(written))

        bases = {in_case(base, self._new_case) for base in _speech_bases(self._phones)}
        if len(bases) >= _MIN_FOREIGN_PHONES and bases.isdisjoint(self._marks):
            return True
        shared = [word for word in self._entries if self._units.lists(word) and not is_tag(word)]
        # Another language shares some words by chance, and may well need new phones for them.
        smaller = min(len(self._entries), len(self._units.words))
        if len(shared) < max(_MIN_SHARED_WORDS, smaller / 2):
            return False
        respelt = sum(not any(map(is_known, self._entries[word])) for word in shared)
        return 2 * respelt > len(shared)
