"""A checkpoint, ready to use."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch

from lfmmi.audio.features import Extractor
from lfmmi.audio.reading import file_stamp
from lfmmi.audio.recording import AudioLike, Recording
from lfmmi.audio.samples import Samples
from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.formats.results import Alignment, Interval, Transcription
from lfmmi.graphs.batch import GraphBatch
from lfmmi.lang.lang import Lang
from lfmmi.models.base import Model, Outputs
from lfmmi.models.checkpoint import System, load_checkpoint
from lfmmi.recognizer.aligner import (
    LONGEST_FORCED_SECONDS,
    align_text,
    is_plain_utterance,
    with_pronunciations,
)
from lfmmi.recognizer.searches import Search, decode_config, make_search
from lfmmi.recognizer.written_text import TextReader
from lfmmi.support.progress import logged_progress, progress
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import split_words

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
    int32, as (samples,) or with an axis of channels, which are averaged unless `channel`
    names one, from 0. Any rate will do.
    """

    def __init__(self, system: System, decode: dict[str, Any]) -> None:
        self._system = system
        self._decode = decode_config(system, decode)
        self._readers: dict[tuple[Any, ...], TextReader] = {}

    @property
    def model(self) -> Model:
        return self._system.model

    @torch.no_grad()
    def transcribe(
        self,
        audio: AudioLike,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        progress_bar: bool = False,
    ) -> Transcription:
        """Recognise the words. A long recording is read and decoded a piece at a time."""
        search, results = self._search, []
        words: list[Interval] = []
        recording = Recording(audio, sample_rate, channel)
        for start, end, outputs in self._outputs(recording, recording.pieces(), progress_bar):
            (decoded,) = search(outputs)
            words += [_placed(word, start, end) for word in decoded.words]
            results.append(decoded)
            if not decoded.finished and outputs.lengths[0]:
                logger.warning(
                    "%s: the search found no whole sentence from %.2f to %.2f s, so its words may "
                    "be cut short. Raise decode.beam, or decode.beam_size.",
                    *(recording.name, start, end),
                )
        alternatives = results[0].alternatives if len(results) == 1 else []
        if len(results) > 1 and self._decode.nbest:
            alternatives = _joined([each.alternatives for each in results], self._decode.nbest)
        text = " ".join(word.label for word in words)
        return Transcription(text, words, alternatives, all(each.finished for each in results))

    @torch.no_grad()
    def align(
        self,
        audio: AudioLike,
        text: str,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        language: str = "en",
        lexicon: StrPath | None = None,
        g2p: bool = False,
        unknown_word: str | None = None,
        forced: bool | None = None,
        progress_bar: bool = False,
    ) -> Alignment:
        """Find when each word of `text` is spoken, and each phone, and where the two differ.

        The text is as people write it, and both may be of any length. `conf/align.yaml` describes
        the options. A model with no score for each class, such as a transducer, is always `forced`.
        So by default is an utterance of up to a minute whose words need no filler.
        """
        _check_text(text)
        reader = self._text_reader(language, lexicon, g2p, unknown_word)
        recording = Recording(audio, sample_rate, channel)
        if forced is None:
            forced = is_plain_utterance(reader, text, recording.duration)
        forced = forced or not self.model.scores_classes
        if forced and recording.duration > LONGEST_FORCED_SECONDS:
            raise InputError(
                f"{recording.name}: lasts {recording.duration:.0f} s, and forced alignment takes "
                f"at most {LONGEST_FORCED_SECONDS}. Use a chain or CTC model, without forced=true."
            )
        whole = forced or not recording.is_long
        pieces = [(0.0, recording.samples())] if whole else recording.pieces()
        scores = (
            (start, end, outputs.scores[0, : outputs.lengths[0]])
            for start, end, outputs in self._outputs(recording, pieces, progress_bar)
        )
        force = self.model.align_text if forced else None
        frame_seconds = self._system.frame_seconds
        return align_text(reader, text, scores, recording.duration, frame_seconds, force)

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
        from lfmmi.data.model_inputs import ModelInputs

        system = self._system
        inputs = ModelInputs(
            features=system.features,
            normalize_text=system.normalize_text,
            lang=system.lang,
            supervision=self.model.supervision,
            subsampling=system.subsampling,
        )
        module = SpeechDataModule.from_options(data, ["test"], inputs, cache_dir=cache_dir)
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
        _check_text(text)
        if self._system.normalize_text:
            return self._lang.units.compounds.join(normalize_text(text))
        return " ".join(split_words(text))

    def _text_reader(
        self, language: str, lexicon: StrPath | None, g2p: bool, unknown_word: str | None
    ) -> TextReader:
        if (
            key := (language, lexicon and file_stamp(lexicon), g2p, unknown_word)
        ) not in self._readers:
            lang = with_pronunciations(self._lang, lexicon, g2p)
            self._readers = {key: TextReader(lang, language, unknown_word)}
        return self._readers[key]

    def _outputs(
        self, recording: Recording, pieces: Iterable[tuple[float, Samples]], progress_bar: bool
    ) -> Iterator[tuple[float, float, Outputs]]:
        """Yield each piece's start and end in seconds, and the network's outputs."""
        task, done = (recording.name, round(recording.duration), "seconds"), 0
        with progress(*task) if progress_bar else nullcontext(logged_progress(*task)) as advance:
            for start, samples in pieces:
                end = start + len(samples) / recording.rate
                yield start, end, self.model.infer(self._batch(samples, recording.rate))
                advance(round(end) - done)
                done = round(end)

    def _batch(self, samples: Samples, rate: int) -> Batch:
        batch = Batch.of_one(torch.from_numpy(self._extract(samples, rate)))
        return batch.to(next(self.model.parameters()).device)


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"The text is a {type(text).__name__}. Give one string of words.")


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
