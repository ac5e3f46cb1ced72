"""Time to the first batch, memory and padding for a Kaldi directory of a million utterances.

    python -m benchmarks.scp_scale [--utterances N] [--epoch-share 0.05] [--no-lengths]

The listings are full size, with lengths like LibriSpeech's. Their lines point into small archives
of synthetic matrices and graphs. A fresh process does the reading, so imports count in its time.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

TEXT = " ".join(["THESE ARE ABOUT AS MANY WORDS AS LIBRISPEECH HAS"] * 4)


def write_corpus(root, utterances, with_lengths):
    from lfmmi.files.matrix import matrix_writer
    from lfmmi.graphs.graph import Graph
    from lfmmi.graphs.openfst import write_graphs

    rng = np.random.default_rng(0)
    # Most of LibriSpeech's training utterances last 12 to 17 s, and the rest spread down to 1.5 s.
    long = rng.random(utterances) < 0.7
    frames = np.where(long, rng.normal(1440, 120, utterances), rng.uniform(150, 1300, utterances))
    lengths = frames.astype(int).tolist()
    with matrix_writer(root / "feats.ark", root / "distinct.scp") as write:
        for length in sorted(set(lengths)):
            write(str(length), rng.normal(size=(length, 4)))
    entries = dict(line.split() for line in (root / "distinct.scp").read_text().splitlines())
    graph = Graph([0, 0], [0, 0], [0, 1], [-0.7, -0.7], [0.0], [0.0])
    graph.write(root / "den.fst")
    write_graphs({"g": graph}, root / "num.ark")
    columns = {
        "feats.scp": lambda row: entries[str(lengths[row])],
        "num.scp": lambda row: f"{root}/num.ark:2",
        "text": lambda row: TEXT,
        "utt2spk": lambda row: f"{row // 200:05}",
        **({"utt2num_frames": lengths.__getitem__} if with_lengths else {}),
    }
    for name, value in columns.items():
        with open(root / name, "w") as file:
            file.writelines(f"{n // 200:05}-{n:09}-0000 {value(n)}\n" for n in range(utterances))


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() >> 20


def read_corpus(root, epoch_share, launched):
    from lfmmi.data.batching.config import LoaderConfig
    from lfmmi.data.datamodule import SpeechDataModule
    from lfmmi.data.sources.load import load_corpus

    imported = time.process_time()
    files = {"train": root, "numerators": root / "num.scp", "denominator": root / "den.fst"}
    corpus = load_corpus({"kind": "kaldi", **files}, cache_dir=root)
    data = SpeechDataModule(corpus, None, cache_dir=root, loader=LoaderConfig(max_frames=60_000))
    loader = data.train_dataloader()
    steps = max(1, round(len(loader) * epoch_share))
    real = padded = 0
    for step, batch in zip(range(steps), loader, strict=False):
        if step == 0:
            print(
                f"first batch: {time.time() - launched:.1f} s ({time.process_time():.1f} s of CPU, "
                f"{imported:.1f} s of it imports)"
            )
        if step % -(-steps // 4) == 0 or step == steps - 1:
            print(f"batch {step + 1} of {len(loader)}: {resident_mb()} MB resident", flush=True)
        real += int(batch.lengths.sum())
        padded += batch.features.shape[:2].numel()
    print(f"peak: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
    print(f"padding: {100 * (1 - real / padded):.2f}%")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--utterances", type=int, default=1_000_000)
    parser.add_argument("--epoch-share", type=float, default=1.0, help="how much of it to read")
    parser.add_argument("--no-lengths", action="store_true", help="leave utt2num_frames out")
    args = parser.parse_args()

    def run(target, *arguments):
        process = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(1)

    with tempfile.TemporaryDirectory() as folder:
        run(write_corpus, Path(folder), args.utterances, not args.no_lengths)
        run(read_corpus, Path(folder), args.epoch_share, time.time())


if __name__ == "__main__":
    main()
