"""Measure how much of the gap to having all transcripts is recovered by `data.unlabeled`.

    python -m benchmarks.unlabeled LIBRISPEECH LEXICON LM_TEXT OUT [SYSTEM ...]

One hour of train-clean-5, by whole speakers in a seeded order, keeps its transcripts. The rest is
written without any. One network is trained on that hour, on all of the transcripts, and on the hour
with the rest unlabeled. All three are tested on dev-clean-2 with the LM that also labels the audio:
a trigram of LM_TEXT and the hour's transcripts. The same command goes on from where it stopped.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import soundfile

from lfmmi.files.atomic import write_text
from lfmmi.files.text import read_lines

SECONDS = 3600
RECIPE = [
    "experiment=mini_librispeech_small",
    "ensemble=null",
    "model.encoder.dim=256",
    "model.encoder.bottleneck=64",
    "model.encoder.strides=[1,1,1,2,2,2]",
    "model.xent_regularize=0.1",
    "augment.speeds=[0.9,1.0,1.1]",
    # The model-labelled audio is made harder by masks, of which the recipe has few.
    "augment.freq_masks=1",
    "augment.time_masks_per_second=1.5",
    "augment.time_warp=0",
    "decode.lm_weight=1.1",
    "decode.silence_penalty=2",
    "trainer.check_val_every_n_epoch=100",
    "report_audio=false",
    "logger=csv",
]


def write_sets(part: Path, out: Path) -> None:
    """Write the Kaldi directories `hour`, `all` and `rest`, of which the last has no text."""
    audio = {path.stem: path for path in sorted(part.rglob("*.flac"))}
    lines = [line for path in part.rglob("*.trans.txt") for _, line in read_lines(path)]
    texts = dict(line.strip().split(" ", 1) for line in lines)
    speakers = {key: key.partition("-")[0] for key in audio}
    seconds: Counter[str] = Counter()
    for key, path in audio.items():
        seconds[speakers[key]] += soundfile.info(path).duration
    chosen: list[str] = []
    for speaker in random.Random(0).sample(sorted(seconds), len(seconds)):
        if sum(seconds[name] for name in [*chosen, speaker]) <= SECONDS:
            chosen.append(speaker)
    hour = [key for key in audio if speakers[key] in chosen]
    rest = [key for key in audio if speakers[key] not in chosen]
    for name, keys in (("hour", hour), ("all", list(audio)), ("rest", rest)):
        for file, column in (("wav.scp", audio), ("utt2spk", speakers), ("text", texts)):
            if (name, file) != ("rest", "text"):
                write_text(out / name / file, "".join(f"{key} {column[key]}\n" for key in keys))
    minutes = sum(seconds[name] for name in chosen) / 60
    print(f"Transcribed: {minutes:.1f} minutes, of the speakers {', '.join(chosen)}.")


def lfmmi(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "lfmmi", *map(str, arguments)], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("librispeech", "lexicon", "lm_text", "out"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("systems", nargs="*", help="some of hour, all and unlabeled")
    args = parser.parse_args()
    if set(args.systems) - {"hour", "all", "unlabeled"}:
        parser.error("the systems are hour, all and unlabeled")
    out, lm = args.out, args.out / "3gram-2M.arpa"
    if not lm.exists():
        write_sets(args.librispeech / "train-clean-5", out / "data")
        text = [args.lm_text, "--transcripts", out / "data/hour"]
        lfmmi("lm", *text, "--max-ngrams", 2_000_000, "--out", lm)
    common = [
        *RECIPE,
        "data=auto",
        f"data.test={args.librispeech}/dev-clean-2",
        f"lang.lexicon={args.lexicon}",
        f"decode.lm={lm}",
        f"cache_dir={out}/cache",
    ]
    hour = f"data.train={out}/data/hour"
    systems = {
        "hour": [hour, "trainer.max_epochs=30"],
        "all": [f"data.train={out}/data/all", "trainer.max_epochs=14"],
        "unlabeled": [
            hour,
            f"data.unlabeled={out}/data/rest",
            f"finetune_from={out}/hour/final.ckpt",
            "trainer.max_epochs=12",
        ],
    }
    wers = {}
    for name in args.systems or systems:
        lfmmi("train", *common, *systems[name], f"run_dir={out / name}")
        wers[name] = json.loads((out / name / "metrics.json").read_text())["wer"]
    print("| System | WER % |\n|---|--:|")
    for name, wer in wers.items():
        print(f"| {name} | {wer:.2f} |")
    if len(wers) == len(systems) and wers["hour"] > wers["all"]:
        recovered = (wers["hour"] - wers["unlabeled"]) / (wers["hour"] - wers["all"])
        print(f"The unlabeled audio recovers {recovered:.0%} of the gap.")


if __name__ == "__main__":
    main()
