"""Vosk's `phrase_list`, in terms of a stream's `vocabulary` and `phrases`.

Vosk makes a small n-gram LM of the list, so its words may come in any order. With "[unk]" in the
list, other speech is written as that. Our models have no such word, so then the ordinary LM is
searched with the list favoured, and the words outside the list are replaced.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from lfmmi.decoding.graph.speller import Speller
from lfmmi.errors import InputError
from lfmmi.formats.results import Interval, Transcription
from lfmmi.lang.lang import Lang
from lfmmi.text.unspaced import join_listed, split_unspaced
from lfmmi.text.words import Vocabulary, in_case, split_words

MAX_WORDS = 2000
MAX_WORDS_PER_PHRASE = 100
MAX_WORD_CHARACTERS = 50
UNKNOWN = "[unk]"


def checked_phrases(phrases: Any) -> tuple[str, ...]:
    """A client's list, without its blank entries."""
    if phrases is None:
        return ()
    if not isinstance(phrases, list) or not all(isinstance(phrase, str) for phrase in phrases):
        raise InputError('phrase_list must be a list of strings, such as ["yes", "no thanks"].')
    split = [words for words in map(split_words, phrases) if words]
    if sum(map(len, split)) > MAX_WORDS:
        raise InputError(f"phrase_list may have at most {MAX_WORDS} words in all.")
    if any(len(words) > MAX_WORDS_PER_PHRASE for words in split):
        raise InputError(f"A phrase may have at most {MAX_WORDS_PER_PHRASE} words.")
    if any(len(word) > MAX_WORD_CHARACTERS for words in split for word in words):
        raise InputError(f"A word of a phrase may have at most {MAX_WORD_CHARACTERS} characters.")
    if any("\ud800" <= character <= "\udfff" for phrase in phrases for character in phrase):
        raise InputError("phrase_list holds half of a surrogate pair, which is no character.")
    return tuple(" ".join(words) for words in split)


class PhraseList:
    """A list that `checked_phrases` has passed, for one model.

    Attributes:
        stream_options: the keywords for `Recognizer.stream`.
        left_out: the words that the model cannot spell. Vosk leaves them out too.
    """

    def __init__(self, phrases: tuple[str, ...], lang: Lang | None) -> None:
        if lang is None:
            raise InputError("phrase_list needs a model with its own lexicon or spellings.")
        split = [phrase.split(" ") for phrase in phrases]
        listed = dict.fromkeys(word for words in split for word in words if word != UNKNOWN)
        in_model = {word: in_case(word, lang.case, known=lang.units.ids) for word in listed}
        speller = Speller(lang)
        self.left_out = [word for word in listed if not _can_spell(speller, in_model[word])]
        for word in self.left_out:
            del in_model[word]
        if not in_model:
            raise InputError("The model can spell no word of phrase_list.")
        self._as_listed = {ours: theirs for theirs, ours in reversed(in_model.items())}
        self._listed = Vocabulary(self._as_listed)
        self._longest_word = max(map(len, self._as_listed))
        whole = [
            " ".join(in_model[word] for word in words)
            for words in split
            if all(word in in_model for word in words)
        ]
        entries = list(dict.fromkeys([*whole, *in_model.values()]))
        allows_unknown = any(UNKNOWN in words for words in split)
        self.stream_options = {"phrases" if allows_unknown else "vocabulary": entries}

    def rewritten_text(self, text: str) -> str:
        words = []
        for run in text.split():  # In a script with no spaces, a run holds many words.
            labels = join_listed(split_unspaced(run), self._listed.__contains__, self._longest_word)
            words += [Interval(label, 0.0, 0.0) for label in labels]
        return " ".join(word.label for word in self._rewritten_words(words))

    def rewritten(self, sentence: Transcription) -> Transcription:
        """With each word as the client wrote it, since the client will compare the two."""
        words = self._rewritten_words(sentence.words)
        alternatives = [(self.rewritten_text(text), score) for text, score in sentence.alternatives]
        return Transcription(" ".join(word.label for word in words), words, alternatives)

    def _rewritten_words(self, words: list[Interval]) -> list[Interval]:
        rewritten: list[Interval] = []
        for word in words:
            label = self._as_listed.get(self._listed.respell(word.label), UNKNOWN)
            if label == UNKNOWN and rewritten and rewritten[-1].label == UNKNOWN:
                rewritten[-1] = replace(rewritten[-1], end=word.end)
            else:
                rewritten.append(replace(word, label=label))
        return rewritten


def _can_spell(speller: Speller, word: str) -> bool:
    try:
        speller.spell_or_guess([word], "phrase_list")
    except InputError:
        return False
    return True
