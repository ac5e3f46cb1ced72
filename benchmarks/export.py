"""Compare exports with their checkpoint: size, WER, the network's speed, and words that differ.

    python -m benchmarks.export CHECKPOINT DATA FOLDER... [--decode lm=FILE] [--utterances N]

DATA is a LibriSpeech folder, a Kaldi directory or Lhotse cuts. `--decode` gives the checkpoint the
settings that the exports were made with. A FOLDER of `--format sherpa-onnx` is run by the real
package, offline and streaming. The network's time is for one window of a stream, on one thread.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

from lfmmi import Recognizer
from lfmmi.cli.transcribe import decode_settings
from lfmmi.data.sources.load import load_corpus
from lfmmi.metrics.edits import Errors
from lfmmi.models.loading import open_model
from lfmmi.text.words import in_case
from tests.models.export.stock_sherpa import offline_words, streamed_words

WINDOW_FRAMES = 115


def window_milliseconds(networks, dims):
    """Each network's median. They take turns, so that all meet the same load."""
    features = np.random.default_rng(0).standard_normal((WINDOW_FRAMES, dims), np.float32)
    times = {name: [] for name in networks}
    for _ in range(10):
        for name, network in networks.items():
            for _ in range(5):
                start = time.process_time()
                network.scores(features)
                times[name].append(time.process_time() - start)
    return {name: 1000 * statistics.median(values) for name, values in times.items()}


def errors(references, hypotheses):
    return sum(map(Errors.between, references, hypotheses), Errors())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--decode", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--utterances", type=int, help="only so many, evenly spread")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        options = {"kind": "auto", "test": args.data}
        corpus = load_corpus(options, cache_dir=cache, splits=["test"], feature_kind="fbank")
        (split,) = corpus.splits().values()
        count = min(args.utterances or len(split), len(split))
        rows = [index * len(split) // count for index in range(count)]
        audio = [split.audio[row].load() for row in rows]

    system = open_model(args.checkpoint)
    words, networks, sizes = {}, {}, {}
    for path in [args.checkpoint, *args.folders]:
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        if (path / "tokens.txt").exists():
            found = {f"{path}, offline": offline_words(path, system.features, audio)}
            if (path / "streaming.onnx").exists():
                found[f"{path}, streaming"] = streamed_words(path, system.features, audio)
        else:
            model = open_model(path) if path.is_dir() else system
            networks[str(path)] = model.network
            decode = decode_settings(args.decode) if model is system else {}
            recognizer = Recognizer(model, model.network, decode)
            results = [recognizer.transcribe(samples, sample_rate=rate) for samples, rate in audio]
            found = {str(path): [result.text.split() for result in results]}
        words |= found
        sizes |= dict.fromkeys(found, size)

    milliseconds = window_milliseconds(networks, system.features.dims)
    references = [in_case(split.texts[row], system.lang.case).split() for row in rows]
    print(f"{len(rows)} utterances, {sum(map(len, references))} words.\n")
    print("| Model | Size | WER | Words unlike the checkpoint's | Network, one window |")
    print("|---|--:|--:|--:|--:|")
    for name, found in words.items():
        wer, unlike = (
            errors(truth, found).rate for truth in (references, words[str(args.checkpoint)])
        )
        speed = f"{milliseconds[name]:.2f} ms" if name in milliseconds else ""
        print(f"| {name} | {sizes[name] / 1e6:.1f} MB | {wer:.2f} | {unlike:.2f}% | {speed} |")


if __name__ == "__main__":
    main()
