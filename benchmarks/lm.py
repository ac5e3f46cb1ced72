"""Measure estimating, compiling, opening and querying n-gram LMs, beside KenLM if it is installed.

    python benchmarks/lm.py estimate lm_text.txt.xz --transcripts ROOT/train-clean-5 \\
        --tune ROOT/tune [--models 3:2000000 3:500000 4:all]
    python benchmarks/lm.py synthesize synthetic.arpa --ngrams 100000000
    python benchmarks/lm.py use FILE.arpa... [--tune ROOT/tune] [--build-binary KENLM_PROGRAM]

Each measurement has a process of its own, so that its CPU time and peak memory are its own, with
Python's start included. Perplexity is over the words of --tune that the model knows, and the
sentence ends. `use` compares with the `kenlm` module, and with the trie of KenLM's `build_binary`.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lfmmi.lm.load import read_arpa
from lfmmi.lm.texts import read_transcripts

LFMMI = "import sys; from lfmmi.cli import main; sys.exit(main())"
OPEN = """
import sys
from lfmmi.lm.automaton import tree_costs
from lfmmi.lm.load import read_word_lm
import numpy as np
automaton = read_word_lm(sys.argv[1]).automaton
tree_costs(automaton, automaton.start, np.array([-1]), np.array([automaton.end_word]))
"""
SYNTHETIC_WORDS = 200_000
SYNTHETIC_SHARES = (0.25, 0.42, 0.33)  # Of 2-, 3- and 4-grams, roughly as in LibriSpeech's 4-gram.
LINES_PER_WRITE = 1 << 20


class Usage(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(*command: object) -> Usage:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[0]} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e9)


def estimate(args: argparse.Namespace, folder: Path) -> None:
    inputs = [*args.text, *(f"--transcripts={path}" for path in args.transcripts)]
    sentences = [line.split() for line in read_transcripts(args.tune)]
    print("| Order | N-grams | Estimating | Perplexity |")
    for model in args.models:
        order, size = model.split(":")
        path = Path(folder, f"{order}g-{size}.arpa.gz")
        options = [f"--order={order}", f"--out={path}"]
        if size != "all":
            options.append(f"--max-ngrams={size}")
        usage = measure(sys.executable, "-c", LFMMI, "lm", *inputs, *options)
        lm = read_arpa(path)
        scores = np.concatenate(lm.word_log_probs(sentences))
        perplexity = np.exp(-scores[np.isfinite(scores)].mean())
        print(f"| {order} | {sum(lm.counts):,} | {usage} | {perplexity:.1f} |", flush=True)


def use(args: argparse.Namespace, folder: Path) -> None:
    # All the processes are measured first: a child's peak memory starts from its parent's.
    warm_up = folder / "tiny.arpa"
    synthesize(argparse.Namespace(out=warm_up, ngrams=1000), folder)
    measure(sys.executable, "-c", OPEN, warm_up)  # numba compiles the kernels once.
    rows = {}
    for path in args.files:
        before = cache_bytes(folder)
        rows[path] = row = {"first use": str(measure(sys.executable, "-c", OPEN, path))}
        row["later start"] = str(measure(sys.executable, "-c", OPEN, path))
        row["bytes"] = cache_bytes(folder) - before
        if args.build_binary:
            trie = folder / "kenlm.trie"
            usage = measure(args.build_binary, "-T", folder, "-S", "1G", "trie", path, trie)
            row |= {"KenLM's trie": str(usage), "KenLM's bytes": trie.stat().st_size}
    for path, row in rows.items():
        row["n-grams"] = count = sum(read_arpa(path).counts)
        for name in {"bytes", "KenLM's bytes"} & row.keys():
            row[f"{name} per n-gram"] = round(row[name] / count, 1)
        if args.tune:
            row |= compare_scores(path, list(read_transcripts(args.tune)))
        print(path.name, json.dumps(row, indent=2), flush=True)


def cache_bytes(folder: Path) -> int:
    return sum(entry.stat().st_size for entry in folder.glob("cache/*/lm-*"))


def compare_scores(path: Path, sentences: list[str]) -> dict[str, float]:
    """Score the sentences whose words the model knows, from strings, as a Python program would."""
    lm = read_arpa(path)
    sentences = [line for line in sentences if all(map(lm.find, line.split()))] * 20
    num_words = sum(len(line.split()) + 1 for line in sentences)
    lm.sentence_log_prob([])
    start = time.process_time()
    scores = lm.word_log_probs(map(str.split, sentences))
    row = {"ns per word": round((time.process_time() - start) / num_words * 1e9)}
    if importlib.util.find_spec("kenlm"):
        import kenlm

        start = time.process_time()
        model = kenlm.Model(str(path))
        loaded = time.process_time()
        expected = np.array([model.score(line) for line in sentences])
        row["KenLM's ns per word"] = round((time.process_time() - loaded) / num_words * 1e9)
        row["KenLM's seconds to read"] = round(loaded - start, 1)
        found = np.array([score.sum() for score in scores]) / np.log(10)
        row["largest relative difference"] = float(np.abs(found / expected - 1).max())
    return row


def synthesize(args: argparse.Namespace, folder: Path) -> None:
    """Write a 4-gram of random n-grams and weights, which is not normalised.

    As in a real model, every n-gram's context and suffix are listed, and a few words are common.
    """
    rng = np.random.default_rng(0)
    num_words = min(SYNTHETIC_WORDS, args.ngrams // 10)
    letters = np.arange(num_words)[:, None] // 26 ** np.arange(4) % 26 + ord("A")
    spellings = np.full((num_words, 5), ord(" "), np.uint8)
    spellings[:, :4] = letters
    spellings[:2] = np.frombuffer(b"<s>  </s> ", np.uint8).reshape(2, 5)

    def zipf(size: int) -> np.ndarray:
        return (num_words ** rng.random(size)).astype(np.int64) % num_words

    sizes = [int(share * args.ngrams) for share in SYNTHETIC_SHARES]
    firsts, lasts = zipf(4 * sizes[0]), zipf(4 * sizes[0])
    firsts[firsts == 1] = 0  # Nothing follows </s>.
    lasts[lasts == 0] = 1  # Nothing precedes <s>.
    keys = distinct_sample(firsts * num_words + lasts, sizes[0], rng)
    del firsts, lasts
    contexts, suffixes = np.divmod(keys, num_words)
    levels = [np.arange(num_words, dtype=np.int32)[:, None]]
    levels.append(np.stack([contexts, suffixes], axis=1).astype(np.int32))
    for size in sizes[1:]:
        # An n-gram is extended by a word that its suffix is followed by.
        degrees = np.bincount(contexts, minlength=len(levels[-2]))
        usable = np.flatnonzero(degrees[suffixes])
        chosen = usable[rng.integers(len(usable), size=int(1.6 * size))]
        offsets = (rng.random(len(chosen)) * degrees[suffixes[chosen]]).astype(np.int64)
        offsets += (degrees.cumsum() - degrees)[suffixes[chosen]]
        keys = distinct_sample(chosen * len(contexts) + offsets, size, rng)
        contexts, suffixes = np.divmod(keys, len(contexts))
        levels.append(np.hstack([levels[-1][contexts], levels[-1][suffixes, -1:]]))

    weights = "".join(f"{-weight:.6f}\t" for weight in rng.uniform(0.5, 6, 4096))
    numbers = np.frombuffer(weights.encode(), np.uint8).reshape(4096, -1)
    with open(args.out, "wb") as file:
        file.write(b"\\data\\\n")
        for n, ids in enumerate(levels, 1):
            file.write(b"ngram %d=%d\n" % (n, len(ids)))
        for n, ids in enumerate(levels, 1):
            file.write(b"\n\\%d-grams:\n" % n)
            for start in range(0, len(ids), LINES_PER_WRITE):
                block = ids[start : start + LINES_PER_WRITE]
                log_probs, backoffs = numbers.take(rng.integers(4096, size=(2, len(block))), axis=0)
                fields = [log_probs, spellings.take(block, axis=0).reshape(len(block), -1)]
                fields[1][:, -1] = ord("\t")
                if n < len(levels):
                    backoffs[:, 1] = ord("0")
                    fields.append(backoffs)
                lines = np.hstack(fields)
                lines[:, -1] = ord("\n")
                file.write(lines.data)
        file.write(b"\n\\end\\\n")


def distinct_sample(keys: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """About `size` of the distinct keys, sorted."""
    keys.sort()
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    return keys[rng.random(len(keys)) < size / len(keys)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", metavar="FOLDER", help="a new folder to leave the files in")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("estimate")
    command.set_defaults(run=estimate)
    command.add_argument("text", nargs="+")
    command.add_argument("--transcripts", action="append", default=[])
    command.add_argument("--tune", required=True, help="transcripts, as for --transcripts")
    command.add_argument("--models", nargs="+", default=["3:2000000"], metavar="ORDER:NGRAMS")
    command = commands.add_parser("synthesize")
    command.set_defaults(run=synthesize)
    command.add_argument("out", type=Path)
    command.add_argument("--ngrams", type=int, default=100_000_000)
    command = commands.add_parser("use")
    command.set_defaults(run=use)
    command.add_argument("files", nargs="+", type=Path)
    command.add_argument("--tune", help="transcripts to score")
    command.add_argument("--build-binary", metavar="PROGRAM")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = args.keep or temporary
        os.makedirs(folder, exist_ok=True)
        os.environ["LFMMI_CACHE_DIR"] = os.path.join(folder, "cache")
        args.run(args, Path(folder))


if __name__ == "__main__":
    main()
