"""Time and memory to the first training step of a prepared run, on a manifest of 300,000 cuts.

    python -m benchmarks.data_startup [--utterances N]

The manifest and the caches are full size, but the cuts share 50 recordings of noise and 2,000
random sentences of 15 to 40 words, so that the first run can fill the caches in minutes by
computing each only once. The second run, the one measured, is plain `lfmmi train` in a fresh
process. With 8 filterbanks and one speed, the caches take about 10 GB.
"""

import argparse
import gzip
import json
import multiprocessing
import os
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

RECORDINGS, SENTENCES, WORDS, RATE = 50, 2000, 5000, 8000


def write_corpus(root, utterances):
    import soundfile

    rng = np.random.default_rng(0)
    with open(root / "lexicon.txt", "w") as file:
        for word in range(WORDS):
            print(
                f"W{word}", *(f"P{p}" for p in rng.integers(39, size=rng.integers(2, 6))), file=file
            )
    texts = [
        " ".join(f"W{word % WORDS}" for word in rng.zipf(1.2, rng.integers(15, 41)))
        for _ in range(SENTENCES)
    ]
    sizes = rng.integers(7 * RATE, 16 * RATE, RECORDINGS).tolist()
    for number, size in enumerate(sizes):
        soundfile.write(root / f"{number}.flac", rng.uniform(-0.1, 0.1, size), RATE)
    with gzip.open(root / "cuts.jsonl.gz", "wt", compresslevel=1) as file:
        for number in range(utterances):
            key, size = f"{number:07}", sizes[number % RECORDINGS]
            span = {"id": key, "start": 0, "duration": size / RATE, "channel": 0}
            path = f"{root}/{number % RECORDINGS}.flac"
            recording = {
                "id": key,
                "sources": [{"type": "file", "channels": [0], "source": path}],
                "sampling_rate": RATE,
                "num_samples": size,
                "duration": size / RATE,
            }
            said = {"recording_id": key, "text": texts[number % SENTENCES], "speaker": key[:5]}
            cut = span | {"supervisions": [span | said], "recording": recording, "type": "MonoCut"}
            print(json.dumps(cut), file=file)


def compute_repeats_once():
    from lfmmi.data import supervision
    from lfmmi.data.inputs import cached as extraction

    known, features, compile_text = {}, extraction._Computation.__call__, supervision._compile

    def once(key, function, *arguments):
        if key not in known:
            known[key] = function(*arguments)
        return known[key]

    extraction._Computation.__call__ = lambda self, row: once(
        (int(self.split.ids[row]) % RECORDINGS, self.compact), features, self, row
    )
    supervision._compile = lambda texts, *rest: once(texts[rest[-1]], compile_text, texts, *rest)


def first_step(root, preparing, launched):
    from lfmmi.cli.train import main as train
    from lfmmi.data.datamodule import SpeechDataModule

    def report(_):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(
            f"{'preparing' if preparing else 'prepared'} run, first step: "
            f"{time.time() - launched:.1f} s ({time.process_time():.1f} s of CPU), peak {peak} MB",
            flush=True,
        )
        os._exit(0)

    if preparing:
        compute_repeats_once()
    SpeechDataModule.advance = report
    train(
        [
            *("data=lhotse", f"data.train={root}/cuts.jsonl.gz", f"run_dir={root}/run"),
            *(f"lang.lexicon={root}/lexicon.txt", "features.dims=8", "augment.speeds=[1.0]"),
            *("loader.prepare_jobs=1", "trainer.enable_progress_bar=false"),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--utterances", type=int, default=300_000)
    utterances = parser.parse_args().utterances
    with tempfile.TemporaryDirectory() as folder:
        write_corpus(Path(folder), utterances)
        for preparing in (True, False):
            process = multiprocessing.get_context("spawn").Process(
                target=first_step, args=(Path(folder), preparing, time.time())
            )
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(1)


if __name__ == "__main__":
    main()
