"""Decoding through a graph of the lexicon and a word LM, into lattices."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lfmmi.decoding.graph.decoder import GraphDecoder
from lfmmi.decoding.graph.spelling import OOV_WORD, spell_words
from lfmmi.decoding.lattices.acoustic_fit import confidence_ceilings
from lfmmi.decoding.lattices.lattice import Lattice, LatticePath
from lfmmi.decoding.lattices.rescoring import interpolate, rescore
from lfmmi.formats.results import Interval, Transcription
from lfmmi.models.description import Description
from lfmmi.models.network import Network, ScoreBatch
from lfmmi.recognizer.searches.base import Search, finite_lengths
from lfmmi.recognizer.searches.graph_config import BEAMS, GraphConfig
from lfmmi.recognizer.searches.graph_sentence import GraphSentence
from lfmmi.recognizer.searches.graph_words import GraphWords
from lfmmi.recognizer.searches.tokens import unspellable_words
from lfmmi.support.arrays import Floats, Ints, as_array

if TYPE_CHECKING:
    from lfmmi.models.base import Outputs

logger = logging.getLogger(__name__)

_SHAPE_LATTICES = (*BEAMS, "silence_penalty")

_Rescored = tuple[Lattice, Floats | None]  # With the costs of `rescore_lm`, if there is one.


@dataclass(frozen=True)
class LatticeTranscription(Transcription):
    lattice: Lattice = field(kw_only=True, compare=False)


class GraphSearch(Search[GraphConfig]):
    def __init__(
        self,
        description: Description,
        network: Network,
        config: GraphConfig,
        *,
        only_for_calls: bool = False,
    ) -> None:
        """With `only_for_calls`, no LM is read until `for_call` needs one."""
        super().__init__(description, network, config)
        self._words = GraphWords(description, config)
        self._rescoring_lm = None
        self._has_warned = False
        if only_for_calls:
            return
        self._graph, self._phrases = self._words.with_phrases()
        if config.rescore_lm is not None:
            from lfmmi.recognizer.searches.rescoring_lm import load_rescoring_lm

            self._rescoring_lm = load_rescoring_lm(config, self._graph.words)

    @property
    def case(self) -> str | None:
        return self._graph.vocabulary.case

    def unknown_words(self, words: Iterable[str]) -> set[str]:
        unknown, lang = set(words) - self._graph.labels.keys(), self.description.lang
        if self._spells_words and lang is not None:
            return unspellable_words(lang, unknown)
        return unknown

    def for_call(self, phrases: Sequence[str] | None, vocabulary: Sequence[str] | None) -> Self:
        other = copy.copy(self)
        if vocabulary is None:
            other._graph, other._phrases = self._words.with_phrases(phrases or [])
        else:
            other._graph, other._phrases = self._words.with_vocabulary(vocabulary, phrases or [])
            other._rescoring_lm = None  # It would favour the entries that it lacks.
        if self.config.widen_beams and (phrases or vocabulary):
            other.config = self.config.widened()
        return other

    def with_nbest(self, nbest: int) -> Self:
        other = super().with_nbest(nbest)
        if other.config.widen_beams:
            other.config = other.config.widened()
        return other

    def start_sentence(self, *, is_first: bool) -> GraphSentence:
        return GraphSentence(self, self._decoder(), is_first)

    def transcription_of(self, lattice: Lattice, scores: Floats) -> Transcription:
        """Rescore a lattice of this search's decoder, and read its words.

        Args:
            scores: (frames, classes) what the lattice was decoded from.
        """
        return self._transcription(self._weighted(*self._rescored(lattice)), scores)

    def penalized(self, scores: Any) -> Floats:
        """(..., classes) as the decoder reads them: with `silence_penalty`.

        It is in the scores, not the graph, so that a stored graph takes it and rescoring keeps it.
        """
        scores = as_array(scores).astype(np.float32, copy=False)
        return scores - self._penalties if self.config.silence_penalty else scores

    def words_only(self) -> Self:
        return self if self._rescoring_lm else self.varied(lattice_beam=0.0)

    def sweep(
        self, outputs: ScoreBatch | Outputs, grid: Sequence[Mapping[str, float]]
    ) -> list[list[str]]:
        """Decode once for each choice of beams. The weights only rank the lattices' paths."""
        lengths, texts = finite_lengths(outputs), []
        decoded: dict[tuple[tuple[str, float], ...], list[_Rescored]] = {}
        for point in grid:
            search = self.varied(**point)
            # With no lattice there is nothing to rank, so each point is decoded.
            ranked = point.keys() - _SHAPE_LATTICES if search.config.lattice_beam else ()
            own = {name: value for name, value in point.items() if name not in ranked}
            if (key := tuple(own.items())) not in decoded:
                decoded[key] = self.varied(**own)._lattices(outputs.scores, lengths)
            texts.append([search._weighted(*found).best().text for found in decoded[key]])
        return texts

    def _decode(self, scores: Any, lengths: Ints) -> list[Transcription]:
        scores = as_array(scores)
        results = zip(self._lattices(scores, lengths), scores, strict=True)
        return [self._transcription(self._weighted(*found), own) for found, own in results]

    @property
    def _spells_words(self) -> bool:
        return self._graph.words[-1:] == [OOV_WORD]

    def _decoder(self) -> GraphDecoder:
        keys = (*BEAMS, "lm_weight", "insertion_penalty")
        settings = {key: getattr(self.config, key) for key in keys}
        return GraphDecoder(self._graph, phrases=self._phrases, **settings)

    @property
    def _penalties(self) -> Floats:
        """(classes,) for the columns that a pause's first frame reads. Only chain has such."""
        lang, penalties = self.description.lang, np.zeros(self._graph.num_classes, np.float32)
        if lang is not None and lang.topology == "chain" and not lang.units.separator:
            starts = [column for column in self._graph.fillers if column % 2 == 0]
            penalties[starts] = self.config.silence_penalty
        return penalties

    def _lattices(self, scores: Any, lengths: Ints) -> list[_Rescored]:
        rows = zip(self.penalized(scores), lengths.tolist(), strict=True)
        lattices = self._decoder().lattices(
            [row[:length] for row, length in rows], self.network.threads
        )
        beams = (lattice.beam for lattice in lattices if lattice.reached_final)
        beam = min(beams, default=math.inf)
        if beam < self.config.lattice_beam and not self._has_warned:
            logger.info("Lattices that would be too large get a narrower beam, such as %.1f.", beam)
            self._has_warned = True
        return [self._rescored(lattice) for lattice in lattices]

    def _rescored(self, lattice: Lattice) -> _Rescored:
        if self._spells_words:
            assert self.description.lang is not None
            lattice = spell_words(lattice, self.description.lang)
        if self._rescoring_lm is None:
            return lattice, None
        self._rescoring_lm.to(self.network.device)
        return rescore(lattice, self._rescoring_lm)

    def _weighted(self, lattice: Lattice, costs: Floats | None) -> Lattice:
        if costs is not None:
            lattice = interpolate(lattice, costs, self.config.rescore_weight)
        return lattice.rescaled(self.config.lm_weight, self.config.insertion_penalty)

    def _transcription(self, lattice: Lattice, scores: Floats) -> Transcription:
        config = self.config
        best = lattice.best(config.confidence_scale if config.lattice_beam else None)
        words = self._intervals(best.words, best.spans)
        for index, confidence in enumerate(self._confidences(best, scores)):
            word, score = words[index], math.log(max(confidence, 1e-10))
            words[index] = Interval(word.label, word.start, word.end, score)
        others = lattice.nbest(config.nbest) if config.nbest else []
        alternatives = [(path.text, -path.cost) for path in others if math.isfinite(path.cost)]
        return LatticeTranscription(
            best.text, words, alternatives, best.reached_final, lattice=lattice
        )

    def _confidences(self, path: LatticePath, scores: Floats) -> list[float]:
        """Each word's posterior in the lattice, but no more than its fit to the audio allows."""
        if not path.confidences:
            return []
        lang = self.description.lang
        is_ctc = lang is not None and not lang.mmi
        ceilings = confidence_ceilings(path, scores, self._graph.fillers, is_ctc=is_ctc)
        return list(np.minimum(path.confidences, ceilings))
