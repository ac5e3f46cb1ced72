"""The files that are worked on. Each is made when it is first asked for, and then kept.

A peer's interpreter may lack lfmmi and numpy, so they are imported where they are used.
"""

import gzip
import json
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cached_property, wraps
from itertools import cycle, islice
from pathlib import Path

RATE = 16_000
_VOCABULARY = 30_000
_WORDS_PER_SENTENCE = 20
_CLASSES, _FRAMES = 500, 400


def kept(suffix=""):
    """Turn a method that writes to a path into one that returns the path, and writes it once."""

    def decorate(write):
        @wraps(write)
        def path_of(self, *sizes):
            path = self.folder / ("-".join(map(str, [write.__name__, *sizes])) + suffix)
            if not path.exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                unfinished = Path(tempfile.mkdtemp(dir=self.folder), path.name)
                write(self, unfinished, *sizes)
                unfinished.rename(path)
                unfinished.parent.rmdir()
            return path

        return path_of

    return decorate


@dataclass
class Inputs:
    """`folder` holds what is kept, and `scratch` what lasts for one run of the benchmark."""

    checkpoint: Path
    data: Path
    lexicon: Path
    folder: Path
    scratch: Path

    def empty_folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def warm_cache(self):
        """The user's cache, as it is after one use of the checkpoint."""
        import lfmmi

        if not (done := self.scratch / "cache-is-warm").exists():
            lfmmi.load(self.checkpoint).transcribe(self.wav(0))
            done.touch()
        return self.scratch / "cache"

    # Real speech

    @cached_property
    def _split(self):
        from lfmmi.data.sources.load import load_corpus

        options = {"kind": "auto", "test": str(self.data)}
        corpus = load_corpus(options, cache_dir=self.scratch, splits=["test"], feature_kind="fbank")
        return next(iter(corpus.tests.values()))

    def _rows(self, utterances):
        return list(islice(cycle(range(len(self._split))), utterances))

    def transcripts(self, utterances):
        return [self._split.texts[row] for row in self._rows(utterances)]

    def wavs(self, utterances):
        return [self.wav(row) for row in self._rows(utterances)]

    @kept(".wav")
    def wav(self, path, row):
        import soundfile

        from lfmmi.audio.resampling import resample

        soundfile.write(path, resample(*self._split.audio[row].load(), RATE), RATE, "PCM_16")

    @kept(".wav")
    def recording(self, path, utterances):
        """The first utterances, end to end."""
        import soundfile

        with soundfile.SoundFile(path, "w", RATE, 1, "PCM_16") as joined:
            for wav in self.wavs(utterances):
                joined.write(soundfile.read(wav, dtype="int16")[0])

    @kept(".txt")
    def transcript(self, path, utterances):
        write_lines(path, self.transcripts(utterances))

    @kept()
    def kaldi_directory(self, path, utterances):
        path.mkdir()
        speakers = [f"speaker{number // 50:04}" for number in range(utterances)]
        write_keyed(path / "wav.scp", self.wavs(utterances))
        write_keyed(path / "text", self.transcripts(utterances))
        write_keyed(path / "utt2spk", speakers)

    @kept(".jsonl.gz")
    def cuts(self, path, utterances):
        """A Lhotse manifest of whole recordings."""
        import soundfile

        wavs = self.wavs(min(utterances, len(self._split)))
        lengths = [soundfile.info(wav).frames for wav in wavs]
        with gzip.open(path, "wt", compresslevel=1) as file:
            for number, row in enumerate(self._rows(utterances)):
                key, seconds = f"utterance{number:07}", lengths[row] / RATE
                span = {"id": key, "start": 0, "duration": seconds, "channel": 0}
                source = {"type": "file", "channels": [0], "source": str(wavs[row])}
                recording = {"id": key, "sources": [source], "sampling_rate": RATE}
                recording |= {"num_samples": lengths[row], "duration": seconds}
                said = span | {"recording_id": key, "text": self._split.texts[row]}
                said["speaker"] = f"speaker{number // 50:04}"
                cut = span | {"supervisions": [said], "recording": recording, "type": "MonoCut"}
                print(json.dumps(cut), file=file)

    # Synthetic text, in the lexicon's words

    @cached_property
    def _entries(self):
        """The lexicon's lines, in a fixed, random order."""
        lines = [line for line in self.lexicon.read_text().splitlines() if line.strip()]
        return random.Random(0).sample(lines, len(lines))

    def sentences(self, words, seed=0):
        import numpy as np

        from benchmarks import synthetic

        listed = dict.fromkeys(line.split()[0] for line in self._entries[:_VOCABULARY])
        sizes = [_WORDS_PER_SENTENCE] * max(1, words // _WORDS_PER_SENTENCE)
        return synthetic.sentences(np.array(list(listed), object), sizes, seed)

    @kept(".txt")
    def text(self, path, words):
        write_lines(path, self.sentences(words))

    @kept(".txt")
    def book(self, path, words, utterances):
        """A long text, of which only the middle is said in `recording(utterances)`."""
        lines = self.sentences(words)
        middle = len(lines) // 2
        write_lines(path, lines[:middle] + self.transcripts(utterances) + lines[middle:])

    @kept(".txt")
    def hyphenated_numbers(self, path, count):
        write_lines(path, [*self.transcripts(1), "-".join(map(str, range(count)))])

    @kept(".txt")
    def part_of_lexicon(self, path, entries):
        write_lines(path, self._entries[:entries])

    @kept(".txt")
    def new_words(self, path, count):
        write_lines(path, [line.split()[0] for line in self._entries[-count:]])

    @kept(".arpa")
    def arpa(self, path, words):
        from lfmmi.lang import estimate_lm

        estimate_lm(self.sentences(words), 3).write(path)

    # Results

    def results(self, utterances):
        """References, and hypotheses in which a tenth of the words are wrong."""
        choices = random.Random(0)
        references = self.sentences(utterances * _WORDS_PER_SENTENCE, seed=1)
        hypotheses = [
            " ".join(word if choices.random() > 0.1 else "THE" for word in reference.split())
            for reference in references
        ]
        return references, hypotheses

    @kept()
    def scored_texts(self, path, utterances):
        path.mkdir()
        for name, texts in zip(("ref", "hyp"), self.results(utterances), strict=True):
            write_keyed(path / name, texts)

    @kept(".jsonl")
    def records(self, path, utterances):
        from lfmmi.evaluation.records import Header, Record, Result, write_records

        records = [
            Record(f"utterance{number:07}", *texts, f"speaker{number // 50}", -50.0, frames=300)
            for number, texts in enumerate(zip(*self.results(utterances), strict=True))
        ]
        write_records(Result(Header("chain", "final.ckpt"), records), path)

    @kept(".npy")
    def ctc_scores(self, path, utterances):
        import numpy as np

        from benchmarks.search import synthetic_scores

        np.save(path, synthetic_scores(utterances, _FRAMES, _CLASSES, contested=0.25, seed=0))

    # Models and graphs

    @kept(".ckpt")
    def checkpoint_with_lm(self, path, words):
        from lfmmi.lm.load import read_arpa
        from lfmmi.models.checkpoint import load_checkpoint, save_checkpoint

        system = load_checkpoint(self.checkpoint)
        system.word_lm = read_arpa(self.arpa(words))
        save_checkpoint(system, path)

    @kept()
    def exported(self, path):
        command = [sys.executable, "-m", "lfmmi", "export", self.checkpoint, path]
        subprocess.run(command, check=True, capture_output=True)

    @kept(".ark")
    def graph_archive(self, path, count):
        from benchmarks.losses.graphs import generate_numerator
        from lfmmi.graphs.openfst import write_graphs

        graphs = [generate_numerator(75, 84, seed) for seed in range(10)]
        write_graphs({f"graph{number}": graphs[number % 10] for number in range(count)}, path)

    @kept(".ark")
    def feature_archive(self, path, seed):
        import numpy as np

        from lfmmi.files.matrix import matrix_writer

        with matrix_writer(path, self.scratch / "one.scp") as write:
            write("a", np.random.default_rng(seed).normal(size=(1200, 40)).astype(np.float32))

    @kept()
    def stored_features(self, path, utterances):
        """Kaldi's listings. Two files take turns, since Kaldi would not read one a second time."""
        path.mkdir()
        matrices = [f"{self.feature_archive(seed)}:{len('a ')}" for seed in (1, 2)]
        graphs = [f"{self.graph_archive(count)}:{len('graph0 ')}" for count in (1, 2)]
        write_keyed(path / "feats.scp", islice(cycle(matrices), utterances))
        write_keyed(path / "num.scp", islice(cycle(graphs), utterances))
        write_keyed(path / "utt2num_frames", [1200] * utterances)


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines))


def write_keyed(path, values):
    write_lines(path, (f"utterance{number:07} {value}" for number, value in enumerate(values)))
