"""A checkpoint, ready to use."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from lfmmi.batch import Batch
from lfmmi.checkpoint import System, load_checkpoint
from lfmmi.data.audio import Samples
from lfmmi.data.features import Extractor
from lfmmi.data.normalize import normalize_text
from lfmmi.data.sources.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.graphs.batch import GraphBatch
from lfmmi.lang.lang import Lang
from lfmmi.models.base import Model
from lfmmi.progress import logged_progress
from lfmmi.recognizer.recording import AudioLike, Recording
from lfmmi.recognizer.results import Alignment, Interval, Transcription
from lfmmi.recognizer.searches import Search, decode_config, make_search
from lfmmi.words import split_words

logger = logging.getLogger(__name__)


def load(checkpoint: StrPath, *, device: str | torch.device = "cpu", **decode: Any) -> Recognizer:
    """Load a checkpoint. Keywords, such as `lm="other.arpa"`, override its `decode.*` settings."""
    system = load_checkpoint(checkpoint)
    if not system.model.takes_audio:
        raise InputError(f"{checkpoint}: a language model. Give an acoustic model's checkpoint.")
    try:
        system.model.to(device)
    except (AssertionError, RuntimeError) as error:
        raise InputError(f"The device {device!r} cannot be used ({error}). Try 'cpu'.") from None
    plain = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in decode.items()}
    return Recognizer(system, plain)


class Recognizer:
    """What `lfmmi.load` returns.

    `audio` is a file's path, or samples with their `sample_rate`: floats in [-1, 1], int16 or
    int32, as (samples,) or with an axis of channels, which are averaged. Any rate will do.
    """

    def __init__(self, system: System, decode: dict[str, Any]) -> None:
        self._system = system
        self._decode = decode_config(system, decode)

    @property
    def model(self) -> Model:
        return self._system.model

    @torch.no_grad()
    def transcribe(self, audio: AudioLike, *, sample_rate: int | None = None) -> Transcription:
        """Recognise the words. A long recording is read and decoded a piece at a time."""
        search, results = self._search, []
        words: list[Interval] = []
        recording = Recording(audio, sample_rate)
        name, rate = recording.name, recording.rate
        advance = logged_progress(name, None, "seconds decoded")
        for offset, samples in recording.pieces():
            outputs = self.model.infer(self._batch(samples, rate))
            (decoded,) = search(outputs)
            end = offset + len(samples) / rate
            words += [_placed(word, offset, end) for word in decoded.words]
            results.append(decoded)
            advance(round(end - offset))
            if not decoded.finished and outputs.lengths[0]:
                logger.warning(
                    "%s: the search found no whole sentence from %.2f to %.2f s, so its words may "
                    "be cut short. Raise decode.beam, or decode.beam_size.",
                    *(name, offset, end),
                )
        alternatives = results[0].alternatives if len(results) == 1 else []
        if len(results) > 1 and self._decode.nbest:
            alternatives = _joined([each.alternatives for each in results], self._decode.nbest)
        text = " ".join(word.label for word in words)
        return Transcription(text, words, alternatives, all(each.finished for each in results))

    @torch.no_grad()
    def align(self, audio: AudioLike, text: str, *, sample_rate: int | None = None) -> Alignment:
        """Find when each word of `text`, and each of its phones, is spoken."""
        recording = Recording(audio, sample_rate)
        samples, rate = recording.samples(), recording.rate
        text, duration = self._normalized(text), len(samples) / rate
        outputs = self.model.infer(self._batch(samples, rate))
        scores = outputs.scores[0, : outputs.lengths[0]]
        self._lang.units.log_guesses(text.split(), "the text")
        seconds = self._system.frame_seconds
        words, phones = (
            [
                _placed(Interval(s.label, s.start * seconds, s.end * seconds, s.score), 0, duration)
                for s in tier
            ]
            for tier in self.model.align_text(self._lang, scores, text)
        )
        return Alignment(words, phones, duration)

    @torch.no_grad()
    def score(self, audio: AudioLike, text: str, *, sample_rate: int | None = None) -> float:
        """Return log P(text | audio) in nats: `-inf` if the audio is too short for the text."""
        if self._system.lang is not None and (reason := self.model.why_no_perplexity()):
            raise InputError(f"This model gives no probability of a text: {reason}.")
        recording = Recording(audio, sample_rate)
        batch, text = self._batch(recording.samples(), recording.rate), self._normalized(text)
        if self.model.supervision == "numerators":
            batch = replace(batch, numerators=GraphBatch([self._lang.numerator(text)]))
        else:
            tokens = torch.tensor([self._lang.encode(text)], dtype=torch.int64)
            batch = replace(batch, targets=tokens, target_lengths=torch.tensor([tokens.shape[1]]))
        outputs = self.model.infer(batch)
        objective = next(iter(self.model.objectives(outputs, batch).values()))
        return self.model.log_posterior(outputs, batch, objective).item()

    def batches(self, data: Mapping[str, Any], *, cache_dir: StrPath) -> list[Batch]:
        """Return a test set as batches for `model`. `data` holds the `data.*` settings."""
        from lfmmi.data.datamodule import SpeechDataModule  # It loads Lightning.

        system = self._system
        corpus = load_corpus(
            system.data_options(data),
            cache_dir=Path(cache_dir),
            splits=("test",),
            feature_kind=system.features.kind,
        )
        module = SpeechDataModule(
            corpus,
            system.lang,
            cache_dir=cache_dir,
            features=system.features,
            supervision=self.model.supervision,
            subsampling=system.subsampling,
        )
        return [batch for loader in module.test_dataloader(0, 1) for batch in loader]

    @cached_property
    def _search(self) -> Search:
        search = make_search(self._system, self._decode)
        if search.method == "none":
            raise InputError(
                "This checkpoint has no search to give words with. Set its method, or for imported "
                "graphs give a graph and a transition_model."
            )
        return search

    @cached_property
    def _extract(self) -> Extractor:
        return Extractor(self._system.features)

    @property
    def _lang(self) -> Lang:
        if self._system.lang is None:
            raise InputError(
                "A model trained on imported graphs cannot turn text into a graph. Write its "
                "outputs with `lfmmi evaluate save_outputs=true` and align them in Kaldi."
            )
        return self._system.lang

    def _normalized(self, text: str) -> str:
        if not isinstance(text, str):
            raise InputError(f"The text is a {type(text).__name__}. Give one string of words.")
        return normalize_text(text) if self._system.normalize_text else " ".join(split_words(text))

    def _batch(self, samples: Samples, rate: int) -> Batch:
        batch = Batch.of_one(self._extract(samples, rate))
        return batch.to(next(self.model.parameters()).device)


def _joined(lists: list[list[tuple[str, float]]], count: int) -> list[tuple[str, float]]:
    """The best texts that take one alternative from each piece of a recording."""
    best = [("", 0.0)]
    for alternatives in filter(None, lists):
        pairs = [(f"{a} {b}".strip(), x + y) for a, x in best for b, y in alternatives]
        distinct = dict(sorted(pairs, key=lambda pair: pair[1]))
        best = sorted(distinct.items(), key=lambda pair: -pair[1])[:count]
    return best


def _placed(interval: Interval, offset: float, limit: float) -> Interval:
    """Move it `offset` seconds later, to end by `limit`, and round to milliseconds."""
    start, end = (round(min(offset + time, limit), 3) for time in (interval.start, interval.end))
    return replace(interval, start=start, end=end)
