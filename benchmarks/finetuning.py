"""Fine-tune a model on ten minutes of AN4, beside that model and one trained on those alone.

    python -m benchmarks.finetuning CHECKPOINT AN4 OUT

The minutes are whole speakers of the training set, in a seeded order. All three systems get AN4's
pronunciations, and are tested with AN4's own LM. The first two are also tested with the mixture
of the checkpoint's LM and the new transcripts, which is what fine-tuning stores by default.
"""

import argparse
import json
import random
import sys
from collections.abc import Sequence
from pathlib import Path

from lfmmi import cli
from lfmmi.data.corpus import Split
from lfmmi.data.sources.load import load_corpus
from lfmmi.files.atomic import write_text

SECONDS = 600
FINETUNING = ["trainer.max_epochs=15", "optim.lr=1e-3", "loader.max_frames=2500"]


def write_data(root: Path, out: Path) -> None:
    corpus = load_corpus({"kind": "an4", "root": root, "val_fraction": 0}, cache_dir=out)
    train, test = corpus.train, corpus.tests["test"]
    speakers = sorted(set(train.speakers))
    random.Random(0).shuffle(speakers)
    chosen, seconds = [], 0.0
    for row in sorted(range(len(train)), key=lambda row: speakers.index(train.speakers[row])):
        samples, rate = train.audio[row].load()
        if (seconds := seconds + len(samples) / rate) > SECONDS:
            break
        chosen.append(row)
    write_directory(train, sorted(chosen), out / "train")
    write_directory(test, range(len(test)), out / "test")


def write_directory(split: Split, rows: Sequence[int], folder: Path) -> None:
    """Those utterances, as a Kaldi data directory."""
    paths = [audio.path for audio in split.audio]
    for name, column in (("wav.scp", paths), ("text", split.texts)):
        write_text(folder / name, "".join(f"{split.ids[row]} {column[row]}\n" for row in rows))


def run(*arguments: str) -> None:
    sys.argv = ["lfmmi", *arguments]
    if cli.main():
        raise SystemExit(1)


def wer(command: str, folder: Path, *settings: str) -> float:
    key = "run_dir" if command == "train" else "out_dir"
    run(command, f"{key}={folder}", *settings)
    return json.loads((folder / "metrics.json").read_text())["wer"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("checkpoint", "an4", "out"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    out, lm = args.out, f"decode.lm={args.an4}/etc/an4.lm"
    write_data(args.an4, out)
    test = ["data=kaldi", f"data.test={out}/test", f"cache_dir={out}/cache"]
    train = [*test, f"data.train={out}/train", "data.val_fraction=0", "logger=csv"]
    train += [f"lang.lexicon={args.an4}/etc/an4.dic", "trainer.check_val_every_n_epoch=20"]
    rows = {}
    for name, settings in (("source", ["trainer.max_epochs=0"]), ("fine-tuned", FINETUNING)):
        mixed = wer("train", out / name, *train, f"finetune_from={args.checkpoint}", *settings)
        own = wer("evaluate", out / f"{name}-lm", *test, f"checkpoint={out / name}/final.ckpt", lm)
        rows[name] = f"{own:.2f} | {mixed:.2f}"
    alone = wer("train", out / "alone", "experiment=an4_chain", *train, lm)
    rows["an4_chain on those minutes alone"] = f"{alone:.2f} | "
    print("| Model | WER % with AN4's LM | With the mixed LM |\n|---|--:|--:|")
    for name, cells in rows.items():
        print(f"| {name} | {cells} |")


if __name__ == "__main__":
    main()
