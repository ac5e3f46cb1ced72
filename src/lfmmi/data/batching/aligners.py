"""Where chunk training gets its alignments: from a trained model, or from Kaldi's archives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from lfmmi.audio.features import FeatureConfig, Matrix
from lfmmi.data.columns import Lazy, Mapped
from lfmmi.data.corpus import Split
from lfmmi.data.inputs.cached import FeatureSource
from lfmmi.data.skipping import IMPOSSIBLE, RULED_OUT, UNKNOWN_WORDS
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.supervision import Experiment
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.graph import Graph
from lfmmi.lang.kaldi.chunk_graphs import Segments, segments_from_columns
from lfmmi.lang.kaldi.training_graphs import normalization_graph
from lfmmi.lang.lang import Lang
from lfmmi.losses.likelihood import best_path


class Aligner(Protocol):
    @property
    def normalization(self) -> Graph:
        """The denominator with the stationary boundary built in, which weighs the numerators."""

    @property
    def follows_speed(self) -> bool:
        """Whether it can align audio at another speed."""

    @property
    def in_workers(self) -> bool:
        """Whether worker processes can align. They do not use a GPU."""

    def sources(self, split: Split) -> Iterable[str]:
        """For each utterance, a text that changes if its alignment would."""

    def align(self, split: Split, speed: float) -> Sequence[Segments | str]:
        """Each utterance's alignment, or the reason why it has none, made when it is asked for."""


@dataclass
class ModelAligner:
    """Viterbi alignments by an LF-MMI model. The model to be trained must share its `lang`.

    Attributes:
        network: from one utterance's (frames, dims) `features` to (output frames, classes) scores.
        fingerprint: a hash of the model, features and units.
    """

    lang: Lang
    features: FeatureConfig
    network: Callable[[Tensor], Tensor]
    cache_dir: StrPath
    fingerprint: str
    in_workers: bool = True
    jobs: int | None = None
    follows_speed = True

    @property
    def normalization(self) -> Graph:
        return normalization_graph(self.lang.denominator())

    def sources(self, split: Split) -> Iterable[str]:
        speech: Iterable[object]
        if self.features.kind != "stored" and split.audio is not None:
            speech = (audio.fingerprint() for audio in split.audio)
        else:  # Stored features that were computed again are still of the same speech.
            assert split.num_frames is not None
            speech = zip(split.ids, split.num_frames.tolist(), strict=True)
        pairs = zip(speech, split.texts, strict=True)
        return (f"{self.fingerprint} {source} {text}" for source, text in pairs)

    def align(self, split: Split, speed: float) -> Sequence[Segments | str]:
        source = FeatureSource(split, self.features, self.cache_dir, self.jobs)
        made = source.at_speed(speed, compact=True)
        return Lazy(len(split), partial(self._align, split.texts, made.matrices))

    @torch.no_grad()
    def _align(self, texts: Sequence[str], matrices: Sequence[Matrix], row: int) -> Segments | str:
        text, matrix = texts[row], matrices[row]
        if self.lang.unknown_words(text):
            return UNKNOWN_WORDS
        if not (numerator := self.lang.numerator(text)).num_arcs:
            return RULED_OUT
        if not len(matrix):
            return IMPOSSIBLE
        scores = self.network(torch.tensor(matrix))
        if not scores.isfinite().all():
            return "features or scores that are not finite"
        path = best_path(scores[None], torch.tensor([len(scores)]), [numerator])
        if not path.score.isfinite().all():
            return IMPOSSIBLE
        return segments_from_columns(path.labels[0].cpu().numpy(), self.lang.topology)


class KaldiAligner:
    """The alignments that the options of `data=kaldi` name."""

    follows_speed = False
    in_workers = True

    def __init__(self, options: Mapping[str, Any]) -> None:
        known = {field.name for field in fields(KaldiOptions)}
        config = KaldiOptions(**{key: options[key] for key in known & options.keys()})
        if config.alignments is None:
            raise InputError(
                "Training on chunks needs alignments. Give chunks.checkpoint, or data=kaldi with "
                "data.alignments."
            )
        experiment = Experiment(config)
        self.normalization = experiment.normalization.graph
        self._alignments = experiment.alignments()

    def sources(self, split: Split) -> Iterable[str]:
        for alignment in self.align(split, 1):
            yield alignment if isinstance(alignment, str) else alignment.tobytes().hex()

    def align(self, split: Split, speed: float) -> Sequence[Segments | str]:
        return Mapped(self._segments, self._alignments.ids.find_all(split.ids).tolist())

    def _segments(self, row: int) -> Segments | str:
        segments = self._alignments.at(row) if row >= 0 else None
        return segments if segments is not None and len(segments) else "no alignment"
