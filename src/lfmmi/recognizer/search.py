"""From a network's outputs to words, by whichever search the model and the settings call for."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from lfmmi.checkpoint import System, load_checkpoint
from lfmmi.decoding import (
    Hypothesis,
    ctc_beam_search,
    ctc_greedy_search,
    transducer_beam_search,
    transducer_greedy_search,
)
from lfmmi.decoding.graph_builder import build_decoding_graph
from lfmmi.decoding.graph_decoder import GraphDecoder
from lfmmi.decoding.graph_kaldi import read_kaldi_graph
from lfmmi.decoding.graph_store import DecodingGraph
from lfmmi.errors import InputError
from lfmmi.lang.arpa import ArpaLm
from lfmmi.lang.lang import Lang
from lfmmi.models.base import Outputs
from lfmmi.models.chain import ChainModel
from lfmmi.models.encoders.base import frame_mask
from lfmmi.models.lm import LanguageModel
from lfmmi.models.transducer import TransducerModel
from lfmmi.settings import configured

FILE_SETTINGS = ("lm", "graph", "transition_model", "words", "token_lm")
SWEEPABLE = {
    "graph": ("beam", "max_active", "lm_weight", "insertion_penalty"),
    "beam": ("beam_size", "token_lm_weight", "insertion_bonus", "length_normalization"),
}


@dataclass(frozen=True)
class DecodeConfig:
    """The `decode.*` settings. `conf/decode/default.yaml` explains them."""

    method: Literal["auto", "graph", "greedy", "beam", "none"] = "auto"
    lm: str | None = None
    lm_order: int = 3
    graph: str | None = None
    transition_model: str | None = None
    words: str | None = None
    beam: float = 15.0
    max_active: int = 2000
    lm_weight: float = 1.0
    insertion_penalty: float = 0.0
    beam_size: int = 8
    token_lm: str | None = None
    token_lm_use: Literal["fusion", "rescoring"] = "fusion"
    token_lm_weight: float = 0.3
    insertion_bonus: float = 0.0
    merge: bool = True
    force_final_blank: bool = True
    length_normalization: float = 0.0


@dataclass(frozen=True)
class Decoded:
    words: list[str]
    spans: list[tuple[int, int]]  # Each word's output frames, end exclusive.
    alternatives: list[tuple[str, float]] = field(default_factory=list)  # Best first.
    finished: bool = True  # False if the search found no complete path and gave its best part.

    @property
    def text(self) -> str:
        return " ".join(self.words)


def decode_config(system: System, overrides: dict[str, Any]) -> DecodeConfig:
    """The system's own settings, with `overrides` on top."""
    settings = dict(system.decode)
    if overrides.keys() & {"lm", "graph"}:
        # Another LM or graph replaces the one that the run was given, in whichever form.
        settings |= dict.fromkeys(("graph", "transition_model", "words"))
    if any(overrides.get(key) for key in FILE_SETTINGS):
        settings["method"] = "auto"
    return configured(DecodeConfig, "decode", settings | overrides)


class Search:
    """`method` is "none" for a model that cannot give words: a language model, or one trained on
    imported graphs that has not been given a decoding graph.
    """

    def __init__(self, system: System, config: DecodeConfig) -> None:
        self.system = system
        self.config = config
        self.method = _method(system, config)
        self._graph = _graph(system, config) if self.method == "graph" else None
        self._token_lm = _token_lm(system, config) if self.method == "beam" else None

    def settings(self) -> dict[str, Any]:
        """The settings that bear on this search."""
        files = [key for key in FILE_SETTINGS if getattr(self.config, key)]
        keys = [*files, *SWEEPABLE.get(self.method, ())]
        return {"method": self.method} | {key: getattr(self.config, key) for key in keys}

    def varied(self, **settings: float) -> Search:
        """The same graph and LM, searched with other numbers."""
        other = copy.copy(self)
        other.config = replace(self.config, **settings)  # type: ignore[arg-type]
        return other

    @torch.no_grad()
    def __call__(self, outputs: Outputs) -> list[Decoded]:
        """Decode each utterance. One whose scores hold NaN gives no words."""
        scores, lengths = outputs.scores, outputs.lengths
        live = frame_mask(lengths, scores.shape[1], scores.device)
        lengths = lengths * ~(~(scores < torch.inf).all(2) & live).any(1).cpu()
        if self._graph is not None:
            return self._through_graph(self._graph, scores.cpu(), lengths)
        assert self.system.lang is not None
        return [_spell(self.system.lang, best) for best in self._tokens(scores, lengths)]

    def _through_graph(
        self, graph: DecodingGraph, scores: Tensor, lengths: Tensor
    ) -> list[Decoded]:
        decoder = GraphDecoder(
            graph,
            beam=self.config.beam,
            max_active=self.config.max_active,
            lm_weight=self.config.lm_weight,
            insertion_penalty=self.config.insertion_penalty,
        )
        paths = (decoder.decode(row[:n]) for row, n in zip(scores, lengths.tolist(), strict=True))
        return [Decoded(path.words, path.spans, finished=path.reached_final) for path in paths]

    def _tokens(self, scores: Tensor, lengths: Tensor) -> list[list[Hypothesis]]:
        model, config = self.system.model, self.config
        if self.method == "greedy":
            if isinstance(model, TransducerModel):
                return [[best] for best in transducer_greedy_search(model, scores, lengths)]
            return [[best] for best in ctc_greedy_search(scores, lengths)]
        lm = None if self._token_lm is None else self._token_lm.model.to(scores.device)
        weights: dict[str, Any] = {
            "lm_weight": config.token_lm_weight,
            "insertion_bonus": config.insertion_bonus,
        }
        rescoring = lm is not None and config.token_lm_use == "rescoring"
        options = {"beam_size": config.beam_size, **({} if rescoring else {"lm": lm, **weights})}
        if isinstance(model, TransducerModel):
            found = transducer_beam_search(
                model,
                scores,
                lengths,
                merge=config.merge,
                force_last_chunk_eoc_in_top_k=config.force_final_blank,
                length_normalization=config.length_normalization,
                **options,
            )
        else:
            found = ctc_beam_search(scores, lengths, **options)
        if rescoring:
            assert isinstance(lm, LanguageModel)
            return lm.rescore(found, respell=self._respell, **weights)
        return found

    def _respell(self, tokens: Sequence[int]) -> list[int]:
        """From the acoustic model's tokens to the token LM's."""
        assert self._token_lm is not None and self._token_lm.lang and self.system.lang
        ours, theirs = self.system.lang, self._token_lm.lang
        return list(tokens) if ours.tokens == theirs.tokens else theirs.encode(ours.decode(tokens))


def _method(system: System, config: DecodeConfig) -> str:
    model, lang = system.model, system.lang
    if isinstance(model, LanguageModel):
        possible = []
    elif lang is None:
        possible = ["graph"] if config.graph else []
    elif isinstance(model, TransducerModel):
        possible = ["beam", "greedy"]
    elif isinstance(model, ChainModel) or not lang.spells_words:
        possible = ["graph"]
    else:
        possible = ["greedy", "beam", "graph"]
    needs = {"lm": "graph", "graph": "graph", "token_lm": "beam"}
    given = {f"decode.{key}": method for key, method in needs.items() if getattr(config, key)}
    if config.method == "none":
        return "none"
    if config.method != "auto":
        given[f"decode.method={config.method}"] = config.method
    if len(set(given.values())) > 1:
        raise InputError(f"{' and '.join(given)} belong to different searches. Drop one.")
    for setting, method in given.items():
        if method not in possible:
            remedy = f"Its searches are: {', '.join(possible)}." if possible else "Drop it."
            if lang is None and not config.graph:
                remedy = "Give decode.graph=HCLG.fst, decode.transition_model and decode.words."
            raise InputError(f"{setting} does not suit this {system.spec['kind']} model. {remedy}")
    return next(iter([*given.values(), *possible, "none"]))


def _graph(system: System, config: DecodeConfig) -> DecodingGraph:
    if config.graph is None:
        word_lm = system.word_lm if config.lm is None else ArpaLm.read(config.lm)
        assert system.lang is not None and word_lm is not None
        return build_decoding_graph(system.lang, word_lm)
    if config.lm is not None:
        raise InputError("decode.graph has its own LM. Drop decode.lm, or decode.graph.")
    if config.transition_model is not None:
        words = config.words or Path(config.graph).with_name("words.txt")
        graph = read_kaldi_graph(config.graph, config.transition_model, words)
    elif config.graph.endswith(".fst"):
        raise InputError(f"{config.graph}: Kaldi's graphs need decode.transition_model=FILE too.")
    else:
        graph = DecodingGraph.load(config.graph)
    graph.check_model(system.num_classes, system.lang)
    return graph


def _token_lm(system: System, config: DecodeConfig) -> System | None:
    if config.token_lm is None:
        return None
    lm = load_checkpoint(config.token_lm)
    if not isinstance(lm.model, LanguageModel):
        raise InputError(f"{config.token_lm}: not a language model. Train one with model=lm.")
    assert lm.lang is not None and system.lang is not None
    if config.token_lm_use == "fusion" and lm.lang.tokens != system.lang.tokens:
        raise InputError(
            f"{config.token_lm}: its tokens are not the acoustic model's. Train it with "
            "units_from=<the acoustic model's checkpoint>, or set decode.token_lm_use=rescoring."
        )
    return lm


def _spell(lang: Lang, hypotheses: list[Hypothesis]) -> Decoded:
    if not hypotheses:
        return Decoded([], [])
    best = hypotheses[0]
    spans = _word_spans(lang, best.tokens, best.frames)
    alternatives = [(lang.decode(each.tokens), each.score) for each in hypotheses]
    return Decoded(alternatives[0][0].split(), spans, alternatives, best.finished)


def _word_spans(lang: Lang, tokens: list[int], frames: list[int]) -> list[tuple[int, int]]:
    """Each word's frames, from its first token's to its last one's."""
    spans: list[tuple[int, int]] = []
    first, spelt = 0, ""
    for index, frame in enumerate(frames):
        # Only the units know where words begin, so watch the current word's spelling grow.
        words = lang.decode(tokens[first : index + 1]).split()
        if len(words) > bool(spelt):
            spans += [(frame, frame + 1)] * (len(words) - bool(spelt))
            first, spelt = index, words[-1]
        elif words and words[-1] != spelt:
            spans[-1], spelt = (spans[-1][0], frame + 1), words[-1]
    return spans
