"""From a network's outputs to words, by whichever search the model and the settings call for."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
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
from lfmmi.decoding.readers import check_fusion
from lfmmi.errors import InputError
from lfmmi.lang.arpa import ArpaLm
from lfmmi.lang.lang import Lang
from lfmmi.lang.lexicon import in_case
from lfmmi.models.base import Outputs
from lfmmi.models.chain import ChainModel
from lfmmi.models.encoders.base import frame_mask
from lfmmi.models.lm import LanguageModel
from lfmmi.models.transducer import TransducerModel
from lfmmi.settings import configured

logger = logging.getLogger(__name__)

_MANY_WORDS = 5000  # From about here, building a graph is a wait.
_GRAPH_FILES = ("graph", "transition_model", "words")
FILE_SETTINGS = ("lm", *_GRAPH_FILES, "token_lm")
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
    # An override that chooses a search, or its LM, replaces the files that the run was given.
    method = overrides.get("method")
    if overrides.keys() & {"lm", "graph"} or method in ("greedy", "beam"):
        settings |= dict.fromkeys(_GRAPH_FILES)
    if overrides.get("lm") or overrides.get("graph") or method in ("greedy", "graph"):
        settings |= {"method": "auto", "token_lm": None}
    if overrides.get("token_lm"):
        settings |= {"method": "auto", **dict.fromkeys(_GRAPH_FILES)}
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
        self._warned = False
        stored, active = asdict(DecodeConfig()) | system.decode, self.settings()
        for key, value in asdict(config).items():
            if value not in (None, stored[key]) and key not in active:
                logger.warning("decode.%s has no effect. %s", key, self._in_use())

    def settings(self) -> dict[str, Any]:
        """The settings that bear on this search."""
        config, keys = self.config, []
        if self.method == "graph":
            files = ["lm"] if config.graph is None else ["graph"]
            files += _GRAPH_FILES[1:] if config.graph and config.transition_model else []
            keys = [*(key for key in files if getattr(config, key)), *SWEEPABLE["graph"]]
        elif self.method == "beam":
            keys = ["beam_size", "insertion_bonus"]
            if config.token_lm is not None:
                keys += ["token_lm", "token_lm_use", "token_lm_weight"]
            if isinstance(self.system.model, TransducerModel):
                keys += ["merge", "force_final_blank", "length_normalization"]
        return {"method": self.method} | {key: getattr(config, key) for key in keys}

    def _in_use(self) -> str:
        keys = ", ".join(list(self.settings())[1:]) or "no settings"
        return f"This model's search is decode.method={self.method}, with {keys}."

    def varied(self, **settings: float) -> Search:
        """The same graph and LM, searched with other numbers."""
        if idle := settings.keys() - self.settings().keys():
            raise InputError(f"sweep.{min(idle)} does not affect the result. {self._in_use()}")
        other = copy.copy(self)
        other.config = replace(self.config, **settings)  # type: ignore[arg-type]
        return other

    @torch.no_grad()
    def __call__(self, outputs: Outputs) -> list[Decoded]:
        """Decode each utterance. One whose scores hold NaN gives no words."""
        scores, lengths = outputs.scores, outputs.lengths
        live = frame_mask(lengths, scores.shape[1], scores.device)
        sound = (scores < torch.inf).all(2) | ~live  # NaN compares as false.
        lengths = lengths * sound.all(1).cpu()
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
        options: dict[str, Any] = {} if rescoring else {"lm": lm, **weights}
        options["beam_size"] = config.beam_size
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
            check_fusion(**weights)
            return lm.rescore(found, respell=self._respell, **weights)
        return found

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
                "%s cannot spell %r. Such hypotheses are dropped, unless there is no other.",
                *(self.config.token_lm, unknown[0]),
            )
        self._warned = True
        return None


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
        if word_lm is None:
            raise InputError("The checkpoint holds no word LM. Give decode.lm=FILE.arpa.")
        assert system.lang is not None
        if (size := len(word_lm.words)) > _MANY_WORDS:
            logger.info("Building the graph of %d words. `lfmmi graph` stores one to reuse.", size)
        return build_decoding_graph(system.lang, word_lm)
    if config.lm is not None:
        raise InputError("decode.graph has its own LM. Drop decode.lm, or decode.graph.")
    if config.transition_model is not None:
        words = config.words or Path(config.graph).with_name("words.txt")
        graph = read_kaldi_graph(config.graph, config.transition_model, words)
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
    alternatives: dict[str, float] = {}
    for each in hypotheses:  # Several sequences of pieces can spell one text.
        alternatives.setdefault(lang.decode(each.tokens), each.score)
    words = lang.decode(best.tokens).split()
    return Decoded(words, spans, list(alternatives.items()), best.finished)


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
