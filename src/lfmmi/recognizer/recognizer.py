"""A model, ready to use: its description, and a function from features to scores."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

from lfmmi.audio.features import Extractor
from lfmmi.audio.reading import file_stamp
from lfmmi.audio.recording import AudioLike, Recording
from lfmmi.audio.samples import Samples
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.formats.results import Alignment, Transcription, joined, placed
from lfmmi.lang.lang import Lang
from lfmmi.models.description import Description
from lfmmi.models.loading import open_acoustic_model
from lfmmi.models.network import Network, ScoreFunction
from lfmmi.recognizer.searches import Search, build_search, search_config
from lfmmi.recognizer.searches.graph_config import GraphConfig
from lfmmi.recognizer.stream.endpoints import Endpoints
from lfmmi.support.arrays import Floats
from lfmmi.support.progress import logged_progress, progress
from lfmmi.text.normalize import normalize_text
from lfmmi.text.words import split_words

if TYPE_CHECKING:
    import torch

    from lfmmi.batch import Batch
    from lfmmi.models.base import Model
    from lfmmi.recognizer.stream.stream import Stream
    from lfmmi.recognizer.written_text import TextReader

logger = logging.getLogger(__name__)


def load(checkpoint: StrPath, *, device: str | torch.device = "cpu", **decode: Any) -> Recognizer:
    """Load a trained model, to transcribe, stream or align with.

    Args:
        checkpoint: a run's `final.ckpt`, a folder from `lfmmi export`, or `hf:NAME` for a model on
            Hugging Face.
        device: where the network runs, such as "cuda".
        decode: `decode.*` settings that override the model's own, such as `lm="other.arpa"` or
            `beam=12`.

    Example:
        recognizer = lfmmi.load("runs/mine/final.ckpt")
        print(recognizer.transcribe("talk.wav").text)
    """
    model = open_acoustic_model(checkpoint, device)
    return Recognizer(model, model.network, decode)


class Recognizer:
    """A trained model, ready to use. `lfmmi.load` returns one, and threads may share it.

    Its methods take `audio` as a file (a path, the file's bytes or an open file), or as an array or
    tensor of samples together with their `sample_rate`. Samples are floats from -1 to 1, int16 or
    int32, as (samples,) or with an axis of channels. Audio of any rate is resampled.

    Args:
        network: a `Network`, or just its function from features (frames, dims) to scores.
        decode: overrides of the description's `decode.*` settings.
    """

    def __init__(
        self,
        description: Description,
        network: Network | ScoreFunction,
        decode: Mapping[str, Any] | None = None,
    ) -> None:
        self.description = description
        self._network = network if isinstance(network, Network) else Network(network)
        overrides = {
            key: os.fspath(value) if isinstance(value, os.PathLike) else value
            for key, value in (decode or {}).items()
        }
        self._overrides = overrides
        self._search_config = search_config(description, overrides)
        self._search: Search[Any] | None = None
        self._last_reader: tuple[tuple[Any, ...], TextReader] | None = None

    @property
    def model(self) -> Model:
        """The PyTorch module. An exported model has none."""
        model: Model = self._network.model
        return model

    def load_search(self) -> Search[Any]:
        """Read the LM and whatever else `transcribe` needs, which its first call does otherwise."""
        if self._search is None:
            if self._search_config.name == "none":
                raise InputError(
                    "This checkpoint has no search to give words with. Set its method, or for "
                    "imported graphs give a graph and a transition_model."
                )
            self._extractor  # noqa: B018 - It refuses a model that cannot take audio.
            self._search = build_search(self.description, self._network, self._search_config)
        return self._search

    @cached_property
    def _search_for_lists(self) -> Search[Any]:
        """A call's own words choose graph decoding, as `decode.phrases` does, unless the user
        has chosen another search.
        """
        chosen = {"method", "token_lm"} & self._overrides.keys()
        can_use_graph = "graph" in self.description.traits.searches and self.description.lang
        if self._search_config.name == "graph" or chosen or not can_use_graph:
            return self.load_search()
        from lfmmi.recognizer.searches.graph import GraphSearch

        config = search_config(self.description, self._overrides | {"method": "graph"}, warn=False)
        assert isinstance(config, GraphConfig)
        return GraphSearch(self.description, self._network, config, only_for_calls=True)

    def _search_for_call(
        self, phrases: Sequence[str] | None, vocabulary: Sequence[str] | None
    ) -> Search[Any]:
        phrases = _string_list("phrases", phrases)
        vocabulary = _string_list("vocabulary", vocabulary)
        if phrases or vocabulary is not None:
            return self._search_for_lists.for_call(phrases, vocabulary)
        return self.load_search()

    def transcribe(
        self,
        audio: AudioLike,
        *,
        sample_rate: int | None = None,
        channel: int | None = None,
        phrases: Sequence[str] | None = None,
        vocabulary: Sequence[str] | None = None,
        progress_bar: bool = False,
    ) -> Transcription:
        """Recognise the words. A long recording is read and decoded a piece at a time.

        Args:
            sample_rate: the rate of `audio`, if that is samples.
            channel: which channel to use, from 0. By default they are averaged.
            phrases: words and phrases to favour in this call, such as names.
            vocabulary: the only words and phrases that this call may write, such as a list of
                commands.
            progress_bar: whether to show a bar, if standard error is a terminal.
        """
        search = self._search_for_call(phrases, vocabulary)
        return self._transcribe(Recording(audio, sample_rate, channel), search, progress_bar)

    def _transcribe(
        self, recording: Recording, search: Search[Any], progress_bar: bool
    ) -> Transcription:
        results: list[Transcription] = []
        for start, end, scores in self._scores(recording, recording.pieces(), progress_bar):
            result = search.decode_one(scores)
            results.append(placed(result, start, end))
            if not result.finished and len(scores):
                logger.warning(
                    "%s: the search found no whole sentence from %.2f to %.2f s, so its words may "
                    "be cut short. Raise decode.beam, or decode.beam_size.",
                    recording.name,
                    start,
                    end,
                )
        return joined(results, self._search_config.nbest)

    def stream(
        self,
        sample_rate: int = 16_000,
        *,
        phrases: Sequence[str] | None = None,
        vocabulary: Sequence[str] | None = None,
        nbest: int | None = None,
        endpoints: Endpoints | None = None,
        step: float = 0.2,
    ) -> Stream:
        """Start recognising audio that arrives bit by bit. Streams share the model and the LM.

        Args:
            phrases, vocabulary: as in `transcribe`, for this stream alone.
            nbest: how many `alternatives` each sentence has, instead of `decode.nbest`.
            endpoints: the delays that end a sentence.
            step: the seconds of audio from one run of the network to the next. A shorter step
                gives words sooner, and costs more.
        """
        from lfmmi.recognizer.stream.stream import Stream  # Transcribing starts sooner without it.

        search = self._search_for_call(phrases, vocabulary)
        if nbest is not None:
            search = search.with_nbest(nbest)
        return Stream(self._extractor, search, sample_rate, endpoints or Endpoints(), step)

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
        """Find when each word and phone of `text` is spoken, and where text and audio differ.

        The text is as people write it, with capitals, punctuation and numerals. Both it and the
        audio may be of any length.

        Args:
            language: the text's language, for reading numerals aloud.
            lexicon: a file of pronunciations that add to the model's, or replace them.
            g2p: whether to guess the pronunciation of words that the lexicon lacks.
            unknown_word: a word of the lexicon that stands for those that it lacks. By default a
                filler that matches any speech is used.
            forced: whether to trust the text, and place every word with no search for mismatches.
                By default this is done for an utterance of up to a minute whose words are all
                known. A transducer always does it.
        """
        from lfmmi.recognizer import aligner  # Transcribing starts sooner without it.

        _check_text(text)
        reader = self.text_reader(language, lexicon, g2p, unknown_word)
        recording = Recording(audio, sample_rate, channel)
        if forced is None:
            forced = aligner.is_plain_utterance(reader, text, recording.duration)
        forced = forced or not self.description.traits.scores_classes
        if forced and recording.duration > aligner.LONGEST_FORCED_SECONDS:
            raise InputError(
                f"{recording.name}: lasts {recording.duration:.0f} s, and forced alignment takes "
                f"at most {aligner.LONGEST_FORCED_SECONDS}. Use a chain or CTC model, without "
                "forced=true."
            )
        whole = forced or not recording.is_long
        pieces = [(0.0, recording.samples())] if whole else recording.pieces()
        scores = self._scores(recording, pieces, progress_bar)
        force = self._network.align_text if forced else None
        frame_seconds = self.description.frame_seconds
        return aligner.align_text(reader, text, scores, recording.duration, frame_seconds, force)

    def score(self, audio: AudioLike, text: str, *, sample_rate: int | None = None) -> float:
        """Return the natural log of the probability of `text`, given the audio.

        It is `-inf` if the audio is too short for the text.
        """
        _check_text(text)
        lang = self._lang
        if self.description.normalize_text:
            text = lang.units.compounds.join(normalize_text(text))
        recording = Recording(audio, sample_rate)
        features = self._extractor(recording.samples(), recording.rate)
        return self._network.text_log_prob(lang, features, " ".join(split_words(text)))

    def batches(self, data: Mapping[str, Any], *, cache_dir: StrPath) -> list[Batch]:
        """Return a test set as batches that `model` takes.

        Args:
            data: the `data.*` settings, such as `{"kind": "kaldi", "test": "data/dev"}`.
            cache_dir: the folder in which the set's features are kept.
        """
        from lfmmi.data.model_inputs import ModelInputs
        from lfmmi.data.speech_data import SpeechData

        description = self.description
        inputs = ModelInputs(
            features=description.features,
            normalize_text=description.normalize_text,
            lang=description.lang,
            supervision=self.model.supervision,
            subsampling=description.subsampling,
        )
        speech = SpeechData.from_options(data, ["test"], inputs, cache_dir=cache_dir)
        loaders = [speech.split_dataloader(name, 0, 1) for name in speech.corpus.tests]
        return [batch for loader in loaders for batch in loader]

    def text_reader(
        self, language: str, lexicon: StrPath | None, g2p: bool, unknown_word: str | None
    ) -> TextReader:
        """Check these options of `align`, and return what reads its text. The last one is kept."""
        from lfmmi.recognizer.aligner import with_pronunciations
        from lfmmi.recognizer.written_text import TextReader

        key = (language, lexicon and file_stamp(lexicon), g2p, unknown_word)
        last = self._last_reader
        if last is None or last[0] != key:
            self._extractor  # noqa: B018 - It refuses a model that cannot take audio.
            lang = with_pronunciations(self._lang, lexicon, g2p)
            last = self._last_reader = key, TextReader(lang, language, unknown_word)
        return last[1]

    @cached_property
    def _extractor(self) -> Extractor:
        return Extractor(self.description.features)

    @property
    def _lang(self) -> Lang:
        if self.description.lang is None:
            raise InputError(
                "A model trained on imported graphs cannot turn text into a graph. Write its "
                "outputs with `lfmmi evaluate save_outputs=true` and align them in Kaldi."
            )
        return self.description.lang

    def _scores(
        self, recording: Recording, pieces: Iterable[tuple[float, Samples]], progress_bar: bool
    ) -> Iterator[tuple[float, float, Floats]]:
        """Yield each piece's start and end in seconds, and its scores (frames, dims)."""
        task = (recording.name, round(recording.duration), "seconds")
        seconds_done = 0
        with progress(*task) if progress_bar else nullcontext(logged_progress(*task)) as advance:
            for start, samples in pieces:
                end = start + len(samples) / recording.rate
                yield start, end, self._network.scores(self._extractor(samples, recording.rate))
                advance(round(end) - seconds_done)
                seconds_done = round(end)


def _check_text(text: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"The text is a {type(text).__name__}. Give one string of words.")


def _string_list(name: str, values: Iterable[str] | None) -> list[str] | None:
    if values is None:
        return None
    # A mapping's values, which would be meant as weights, must not be dropped in silence.
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        strings = list(values)
        if all(isinstance(value, str) for value in strings):
            return strings
    raise InputError(f'{name} must be a list of strings, such as ["NEW YORK"].')
