"""The settings of a `Lang`."""

import os
from dataclasses import dataclass

from lfmmi.errors import InputError
from lfmmi.support.settings import check_choice, check_flag, check_integer, check_number

_CHOICES = {
    "units": ("auto", "phones", "characters", "words", "bpe", "unigram"),
    "topology": ("chain", "ctc"),
    "context": ("monophone", "biphone"),
    "denominator": ("phone_lm", "word_loop"),
}
_MINIMUMS = {"biphone_min_count": 1, "phone_lm_order": 1, "phone_lm_extra_states": 0}


@dataclass(frozen=True)
class LangConfig:
    """The `lang.*` settings: how text becomes units, and units become graphs.

    Attributes:
        units: What the network predicts: `phones`, `characters`, `words`, or the subword kinds
            `bpe` and `unigram`. `auto` uses `sentencepiece_model` if it is given, or else phones if
            there is a lexicon, or else characters.
        lexicon: A pronunciation dictionary, with lines such as `READ R IY D`. With one, the units
            are phones. It may be a file, or Kaldi's `dict` directory.
        sentencepiece_model: A SentencePiece `.model` file of subwords. Without one, `bpe` and
            `unigram` train their own.
        vocab_size: The most subwords (by default 500) or words (by default all).
        unknown_word: The word that replaces one that the units cannot spell. `auto` is `<unk>` or
            `<UNK>`. Without one, such an utterance is not trained on.
        silence_phone: The unit for an optional pause between words, in the `chain` topology. `auto`
            is the one in `optional_silence.txt`, or else the lexicon's `sil`, or else `SIL`. `null`
            has none.
        silence_prob: How often the denominator expects a pause between two words.
        edge_silence_prob: How often it expects one at the start and at the end of an utterance.
        topology: How units map to the network's outputs. `chain` has two outputs for each unit: its
            first frame, and any later one. `ctc` has one, and a shared blank; models other than
            chain models always use it.
        context: `monophone` models each unit alone. For chain models, `biphone` gives a unit
            different outputs after each other unit, which helps with several hours of data.
        biphone_min_count: A pair of units needs this many occurrences to get outputs of its own.
            Rarer pairs share theirs.
        homophone_min_count: A word that occurs this often, and sounds like a commoner word, gets
            its own copies of the phones, so that the network can tell `oh` from `o`. `null` turns
            this off.
        denominator: The sequences that LF-MMI sets against the transcript. `phone_lm` is an n-gram
            model of the units. `word_loop` is any sequence of equally likely words, for small
            vocabularies.
        phone_lm_order: The n-gram order of `phone_lm`.
        phone_lm_extra_states: How many long histories `phone_lm` may keep. Fewer make the loss
            faster.
        phone_lm_smoothing: Give every sequence of units some probability. `false` allows only what
            the transcripts have, as Kaldi does, and is needed with over a thousand or two units.
        g2p: Guess the pronunciation of words that the lexicon lacks. A grapheme-to-phoneme (G2P)
            model is learnt from the lexicon, and kept in the checkpoint.
        word_initial_min_count: A phone that occurs this often both at the start of words and
            elsewhere gets a separate unit for the start, so that the network can tell `ice cream`
            from `I scream`. `null` turns this off.
    """

    units: str = "auto"
    lexicon: str | None = None
    sentencepiece_model: str | None = None
    vocab_size: int | None = None
    unknown_word: str | None = "auto"
    silence_phone: str | None = "auto"
    silence_prob: float = 0.2
    edge_silence_prob: float = 0.8
    topology: str = "chain"
    context: str = "monophone"
    biphone_min_count: int = 100
    homophone_min_count: int | None = None
    denominator: str = "phone_lm"
    phone_lm_order: int = 4
    phone_lm_extra_states: int = 2000
    phone_lm_smoothing: bool = True
    g2p: bool = False
    word_initial_min_count: int | None = None

    def __post_init__(self) -> None:
        for name in ("lexicon", "sentencepiece_model", "unknown_word", "silence_phone"):
            value = getattr(self, name)
            if value is not None:  # A Path would make a checkpoint unloadable.
                text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
                object.__setattr__(self, name, text)
        for name, choices in _CHOICES.items():
            check_choice(f"lang.{name}", getattr(self, name), choices)
        for name, minimum in _MINIMUMS.items():
            check_integer(f"lang.{name}", getattr(self, name), minimum)
        for name in ("vocab_size", "homophone_min_count", "word_initial_min_count"):
            if getattr(self, name) is not None:
                check_integer(f"lang.{name}", getattr(self, name), 1)
        for name in ("silence_prob", "edge_silence_prob"):
            check_number(f"lang.{name}", getattr(self, name), 0, 1)
        for name in ("phone_lm_smoothing", "g2p"):
            check_flag(f"lang.{name}", getattr(self, name))
        for name in ("phone_lm_order", "phone_lm_extra_states", "phone_lm_smoothing"):
            if self.denominator == "word_loop" and getattr(self, name) != getattr(LangConfig, name):
                raise InputError(
                    f"lang.{name} needs lang.denominator=phone_lm. Set it, or drop it."
                )
        if self.units == "phones" and self.lexicon is None:
            raise InputError("lang.units=phones needs pronunciations. Set lang.lexicon.")
        if self.sentencepiece_model and self.units not in ("auto", "bpe", "unigram"):
            raise InputError(
                f"lang.sentencepiece_model cannot give lang.units={self.units}. Set only one."
            )
