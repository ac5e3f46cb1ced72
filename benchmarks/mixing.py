"""Fine-tune a LibriSpeech model on AN4, with and without a sixth of train-clean-5 in each epoch.

    python -m benchmarks.mixing CHECKPOINT AN4 LIBRISPEECH LM OUT [--tune DIR]

Every model gets AN4's pronunciations and LM on AN4, and the given LM on LibriSpeech, so only the
networks are compared. Ten of AN4's training speakers are held out. With --tune, the models are
tested on those speakers and on DIR, and not on AN4's test set and dev-clean-2.
"""

import argparse
import random
from pathlib import Path

from benchmarks.finetuning import run, wer, write_directory
from lfmmi.data.sources.load import load_corpus

HELD_OUT_SPEAKERS = 10
FINETUNING = ["trainer.max_epochs=3", "augment.speeds=[1.0]"]


def write_an4(root: Path, out: Path) -> None:
    corpus = load_corpus({"kind": "an4", "root": root, "val_fraction": 0}, cache_dir=out)
    train, test = corpus.train, corpus.tests["test"]
    held_out = random.Random(0).sample(sorted(set(train.speakers)), HELD_OUT_SPEAKERS)
    for name, is_held_out in (("train", False), ("held-out", True)):
        rows = [row for row, who in enumerate(train.speakers) if (who in held_out) == is_held_out]
        write_directory(train, rows, out / name)
    write_directory(test, range(len(test)), out / "test")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("checkpoint", "an4", "librispeech", "lm", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--tune", type=Path, help="LibriSpeech data to choose settings on")
    args = parser.parse_args()
    out = args.out
    write_an4(args.an4, out / "an4")
    common = ["data=auto", f"cache_dir={out}/cache", "report_audio=false"]
    training = [*common, f"finetune_from={args.checkpoint}", "data.val_fraction=0", "logger=csv"]
    training += [f"lang.lexicon={args.an4}/etc/an4.dic", "trainer.check_val_every_n_epoch=20"]
    plain = f"data.train={out}/an4/train"
    mixed = f"data.train=[{out}/an4/train,{args.librispeech}/train-clean-5]"
    runs = {
        "source": [plain, *FINETUNING, "optim.lr=1e-3", "trainer.max_epochs=0"],
        "plain": [plain, *FINETUNING, "optim.lr=1e-3"],
        # At 1e-3 it gains more on AN4 than plain fine-tuning does, but forgets too much.
        "mixed": [mixed, "data.weights=[1,0.1667]", *FINETUNING, "optim.lr=3e-4"],
    }
    an4_test = out / "an4" / ("held-out" if args.tune else "test")
    libri_test = args.tune or args.librispeech / "dev-clean-2"

    def test(name: str, checkpoint: Path, data: Path, lm: Path) -> float:
        settings = [f"checkpoint={checkpoint}", f"data.test={data}", f"decode.lm={lm}"]
        settings.append("decode.lattice_beam=0")  # The same words, sooner.
        return wer("evaluate", out / f"{name}-on-{data.name}", *common, *settings)

    on_an4 = {}
    for name, settings in runs.items():
        run("train", f"run_dir={out / name}", *training, *settings)
        checkpoint = out / name / "final.ckpt"
        on_an4[name] = test(name, checkpoint, an4_test, args.an4 / "etc/an4.lm")
    # The source is taken as it was, so AN4's pronunciations count against fine-tuning.
    checkpoints = {
        "source": args.checkpoint,
        "mixed": out / "mixed/final.ckpt",
        "plain": out / "plain/final.ckpt",
    }
    on_libri = {name: test(name, path, libri_test, args.lm) for name, path in checkpoints.items()}
    print("| Model | WER % on AN4 | WER % on LibriSpeech |\n|---|--:|--:|")
    for name in runs:
        print(f"| {name} | {on_an4[name]:.2f} | {on_libri[name]:.2f} |")
    gain = (on_an4["source"] - on_an4["mixed"]) / (on_an4["source"] - on_an4["plain"])
    change = on_libri["mixed"] / on_libri["source"] - 1
    print(f"Mixing keeps {gain:.0%} of the gain on AN4, with {change:+.1%} errors on LibriSpeech.")


if __name__ == "__main__":
    main()
