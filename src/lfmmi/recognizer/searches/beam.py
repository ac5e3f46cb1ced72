"""Beam search over tokens, with a neural LM fused into it or rescoring its n-best list."""

import logging
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lfmmi.decoding.tokens.readers import check_fusion
from lfmmi.errors import InputError
from lfmmi.formats.results import Transcription
from lfmmi.models.checkpoint import System, load_checkpoint
from lfmmi.recognizer.searches.config import DecodeConfig
from lfmmi.recognizer.searches.tokens import TokenSearch
from lfmmi.text.words import in_case

logger = logging.getLogger(__name__)


class BeamSearch(TokenSearch):
    method = "beam"

    def __init__(self, system: System, config: DecodeConfig) -> None:
        super().__init__(system, config)
        self._token_lm = _token_lm(system, config)
        self._warned = False

    def _keys(self) -> list[str]:
        keys = ["beam_size", "insertion_bonus"]
        if self.config.token_lm is not None:
            keys += ["token_lm", "token_lm_use", "token_lm_weight"]
        keys += ["nbest"] if self.config.nbest else []
        return [*keys, *self.system.model.beam_settings]

    def _decode(self, scores: Tensor, lengths: Tensor) -> list[Transcription]:
        model, config = self.system.model, self.config
        lm = None if self._token_lm is None else self._token_lm.model.to(scores.device).token_lm()
        weights: dict[str, Any] = {
            "lm_weight": config.token_lm_weight,
            "insertion_bonus": config.insertion_bonus,
        }
        options = {key: getattr(config, key) for key in ("beam_size", *model.beam_settings)}
        if lm is not None and config.token_lm_use == "rescoring":
            check_fusion(**weights)
            found = model.beam_search(scores, lengths, **options)
            found = lm.rescore(found, respell=self._respell, **weights)
        else:
            found = model.beam_search(scores, lengths, lm=lm, **weights, **options)
        return [self._transcription(n_best) for n_best in found]

    def _respell(self, tokens: Sequence[int]) -> list[int] | None:
        """From the acoustic model's tokens to the token LM's, if it can spell the words."""
        assert self._token_lm is not None and self._token_lm.lang and self.system.lang
        ours, theirs = self.system.lang, self._token_lm.lang
        if ours.tokens == theirs.tokens:
            return list(tokens)
        text = in_case(ours.decode(tokens), theirs.case)
        if not (unknown := theirs.unknown_words(text)):
            return theirs.encode(text)
        if not self._warned:
            logger.warning(
                "%s: %r is OOV. Such hypotheses are dropped, unless there is no other.",
                *(self.config.token_lm, unknown[0]),
            )
        self._warned = True
        return None


def _token_lm(system: System, config: DecodeConfig) -> System | None:
    if config.token_lm is None:
        return None
    lm = load_checkpoint(config.token_lm)
    if lm.model.token_lm() is None:
        raise InputError(f"{config.token_lm}: not a language model. Train one with model=lm.")
    assert lm.lang is not None and system.lang is not None
    if config.token_lm_use == "fusion" and lm.lang.tokens != system.lang.tokens:
        raise InputError(
            f"{config.token_lm}: its tokens are not the acoustic model's. Train it with "
            "units_from=<the acoustic model's checkpoint>, or set decode.token_lm_use=rescoring."
        )
    return lm
