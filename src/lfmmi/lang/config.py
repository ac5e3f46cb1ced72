"""The settings of a `Lang`."""

import os
from dataclasses import dataclass

from lfmmi.errors import InputError

_CHOICES = {
    "units": ("auto", "phones", "characters", "words", "bpe", "unigram"),
    "topology": ("chain", "ctc"),
    "context": ("monophone", "biphone"),
}
_LEAST = {"vocab_size": 1, "biphone_min_count": 1, "phone_lm_order": 1, "phone_lm_extra_states": 0}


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
    phone_lm_order: int = 4
    phone_lm_extra_states: int = 2000
    phone_lm_smoothing: bool = True

    def __post_init__(self) -> None:
        for name in ("lexicon", "sentencepiece_model", "unknown_word", "silence_phone"):
            value = getattr(self, name)
            if value is not None:  # A Path would make a checkpoint unloadable.
                text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
                object.__setattr__(self, name, text)
        for name, choices in _CHOICES.items():
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is not None or name != "vocab_size":
                valid = type(value) is int and value >= least
                self._require(name, valid, f"a whole number of at least {least}")
        for name in ("silence_prob", "edge_silence_prob"):
            value = getattr(self, name)
            valid = isinstance(value, int | float) and 0 <= value <= 1
            self._require(name, valid, "a probability from 0 to 1")
        self._require("phone_lm_smoothing", type(self.phone_lm_smoothing) is bool, "true or false")
        if self.units == "phones" and self.lexicon is None:
            raise InputError("lang.units=phones needs pronunciations. Set lang.lexicon.")
        if self.sentencepiece_model and self.units not in ("auto", "bpe", "unigram"):
            raise InputError(
                f"lang.sentencepiece_model cannot give lang.units={self.units}. Set only one."
            )

    def _require(self, name: str, valid: bool, wanted: str) -> None:
        if not valid:
            raise InputError(f"lang.{name} is {getattr(self, name)!r}. Give {wanted}.")
