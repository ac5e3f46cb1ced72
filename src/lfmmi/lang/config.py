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
    """How text becomes units, and units become graphs. docs/lang.md describes each setting."""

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
