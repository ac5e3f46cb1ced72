"""Beam search over tokens, with a neural LM fused into it or rescoring its n-best list."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lfmmi.errors import InputError
from lfmmi.formats.results import Transcription
from lfmmi.lang.lang import Lang
from lfmmi.models.description import Description
from lfmmi.models.network import Network
from lfmmi.recognizer.searches.tokens import BeamConfig, TokenSearch
from lfmmi.support.arrays import Ints
from lfmmi.text.words import in_case

if TYPE_CHECKING:
    from lfmmi.models.checkpoint import System

logger = logging.getLogger(__name__)


class BeamSearch(TokenSearch[BeamConfig]):
    def __init__(self, description: Description, network: Network, config: BeamConfig) -> None:
        super().__init__(description, network, config)
        self._token_lm = _load_token_lm(config, self._lang)
        self._has_warned = False

    def _decode(self, scores: Any, lengths: Ints) -> list[Transcription]:
        config, search = self.config, self.network.beam_search
        keys = ("beam_size", *self.description.traits.beam_settings)
        options = {key: getattr(config, key) for key in keys}
        weights = {"lm_weight": config.token_lm_weight, "insertion_bonus": config.insertion_bonus}
        lm = None
        if self._token_lm is not None:
            lm = self._token_lm.model.to(self.network.device).token_lm()
        if lm is not None and config.token_lm_use == "rescoring":
            found = lm.rescore(search(scores, lengths, **options), respell=self._respell, **weights)
        else:
            found = search(scores, lengths, lm=lm, **weights, **options)
        return self._transcriptions(scores, lengths, found)

    def _respell(self, tokens: Sequence[int]) -> list[int] | None:
        """From the acoustic model's tokens to the token LM's, if it can spell the words."""
        assert self._token_lm is not None and self._token_lm.lang is not None
        lm_lang = self._token_lm.lang
        if self._lang.tokens == lm_lang.tokens:
            return list(tokens)
        text = in_case(self._lang.decode(tokens), lm_lang.case)
        if not (unknown := lm_lang.unknown_words(text)):
            return lm_lang.encode(text)
        if not self._has_warned:
            logger.warning(
                "%s: %r is OOV. Such hypotheses are dropped, unless there is no other.",
                self.config.token_lm,
                unknown[0],
            )
            self._has_warned = True
        return None


def _load_token_lm(config: BeamConfig, lang: Lang) -> System | None:
    if config.token_lm is None:
        return None
    from lfmmi.models.checkpoint import load_checkpoint  # A neural LM needs torch.

    lm = load_checkpoint(config.token_lm)
    if lm.model.token_lm() is None or lm.lang is None:
        raise InputError(f"{config.token_lm}: not a language model. Train one with model=lm.")
    if config.token_lm_use == "fusion" and lm.lang.tokens != lang.tokens:
        raise InputError(
            f"{config.token_lm}: its tokens are not the acoustic model's. Train it with "
            "units_from=<the acoustic model's checkpoint>, or set decode.token_lm_use=rescoring."
        )
    return lm
