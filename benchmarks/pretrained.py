"""LF-MMI and CTC on whisper-base's frozen encoder with little speech, and Whisper itself.

    python -m benchmarks.pretrained ROOT LEXICON LM OUT --tune PART

ROOT holds train-clean-5, dev-clean-2 and PART, of other speakers, on which the LM weight and the
insertion penalty are chosen for each variant of `experiment=mini_librispeech_pretrained`. Models
of less speech borrow the units and graphs, which come from text alone, of the one of five hours.
What is already in OUT is not made again.
"""

import argparse
import json
import random
import sys
from pathlib import Path
from unittest import mock

import kaldialign
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from lfmmi import cli
from lfmmi.data.sources.load import load_corpus
from lfmmi.files.atomic import write_text
from lfmmi.training.hardware import has_fast_bf16

WHISPER, TRAIN, TEST = "openai/whisper-base", "train-clean-5", "dev-clean-2"
CRITERIA = {"chain": [], "ctc": ["model=ctc", "lang.units=phones", "lang.context=monophone"]}
SUBSETS = {  # By minutes.
    60: ["trainer.max_epochs=6", "loader.max_frames=2000"],
    10: ["trainer.max_epochs=15", "loader.max_frames=2000"],
}
SWEEP = ["+sweep.lm_weight=[0.6,0.8,1.0,1.2]", "+sweep.insertion_penalty=[-1.5,0,1.5]"]


def lfmmi(*arguments):
    with mock.patch.object(sys, "argv", ["lfmmi", *map(str, arguments)]):
        if status := cli.main():
            sys.exit(status)


def write_subset(split, minutes, folder):
    """A Kaldi directory of random utterances. A smaller one is part of a larger."""
    rows, seconds = [], 0.0
    for row in random.Random(0).sample(range(len(split)), len(split)):
        samples, rate = split.audio[row].load()
        if (seconds := seconds + len(samples) / rate) > 60 * minutes:
            break
        rows.append(row)
    paths = {row: split.audio[row].path for row in rows}
    for file, column in (("wav.scp", paths), ("text", split.texts), ("utt2spk", split.speakers)):
        write_text(folder / file, "".join(f"{split.ids[r]} {column[r]}\n" for r in sorted(rows)))


def read_transcripts(path):
    return {key: " ".join(words) for key, *words in map(str.split, path.read_text().splitlines())}


def evaluated(args, criterion, minutes):
    """Train and decode one model, and return the folder of its results."""
    whole, graph = args.out / criterion, args.out / f"{criterion}.graph"
    run = args.out / f"{criterion}-{minutes}" if minutes else whole
    root, cache = f"data.root={args.root}", f"cache_dir={args.out / 'cache'}"
    if not (run / "final.ckpt").exists():
        data = [root, "data.test=[]"]
        if minutes:
            data = [
                "data=kaldi",
                f"data.train={args.out}/train-{minutes}",
                f"units_from={whole / 'final.ckpt'}",
                "trainer.limit_val_batches=0",
                *SUBSETS[minutes],
            ]
        lfmmi(
            "train",
            "experiment=mini_librispeech_pretrained",
            cache,
            *CRITERIA[criterion],
            f"lang.lexicon={args.lexicon}",
            f"run_dir={run}",
            "ensemble=null",
            "decode.lm=null",
            "decode.method=none",
            *data,
        )
    if not graph.exists():
        lfmmi("graph", whole / "final.ckpt", graph, "--lm", args.lm)
    if not (run / "test/metrics.json").exists():
        lfmmi(
            "evaluate",
            f"checkpoint={run / 'final.ckpt'}",
            f"out_dir={run / 'test'}",
            "data=mini_librispeech",
            root,
            cache,
            f"data.val={args.tune}",
            *SWEEP,
            "decode.method=graph",
            f"decode.graph={graph}",
            "decode.max_active=2000",
        )
    return run / "test"


@torch.no_grad()
def whisper_transcripts(processor, split, rows):
    """Greedy, and told that the speech is English."""
    dtype = torch.bfloat16 if has_fast_bf16("cpu") else torch.float32
    model = WhisperForConditionalGeneration.from_pretrained(WHISPER, dtype=dtype)
    rows = sorted(rows, key=lambda row: len(split.texts[row]))
    for start in range(0, len(rows), 16):
        batch = rows[start : start + 16]
        audio = [split.audio[row].load()[0] for row in batch]
        mel = processor(audio, sampling_rate=16000, return_tensors="pt").input_features.to(dtype)
        tokens = model.generate(mel, language="en", task="transcribe", max_new_tokens=160)
        texts = processor.batch_decode(tokens, skip_special_tokens=True)
        yield from zip((split.ids[row] for row in batch), texts, strict=True)


def normalized_wer(normalize, references, hypotheses):
    pairs = [
        (normalize(text).split(), normalize(hypotheses[key]).split())
        for key, text in references.items()
    ]
    errors = sum(kaldialign.edit_distance(*pair)["total"] for pair in pairs)
    return 100 * errors / sum(len(reference) for reference, _ in pairs)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in ("root", "lexicon", "lm", "out"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--tune", required=True, metavar="PART")
    parser.add_argument("--every", type=int, default=1, help="Whisper decodes every so many")
    args = parser.parse_args()

    options = {"kind": "librispeech", "root": args.root, "train": TRAIN, "test": TEST}
    corpus = load_corpus(options | {"val_fraction": 0}, cache_dir=args.out / "cache")
    for minutes in SUBSETS:
        if not (folder := args.out / f"train-{minutes}").exists():
            write_subset(corpus.train, minutes, folder)
    results = {
        f"{criterion}, {f'{minutes} min' if minutes else '5 h'}": evaluated(
            args, criterion, minutes
        )
        for minutes in (None, *SUBSETS)
        for criterion in CRITERIA
    }

    test, processor = corpus.tests[TEST], WhisperProcessor.from_pretrained(WHISPER)
    # Whisper's window is 30 s, and it would be charged for the words beyond that.
    rows = [r for r in range(0, len(test), args.every) if len(test.audio[r].load()[0]) <= 480_000]
    own = args.out / f"whisper-{args.every}.json"
    if not own.exists():
        write_text(own, json.dumps(dict(whisper_transcripts(processor, test, rows))))
    references = {test.ids[row]: test.texts[row] for row in rows}
    normalize = processor.tokenizer.normalize  # Whisper writes digits and punctuation.
    print(
        f"| Model | WER % | On {len(rows)} utterances, with Whisper's normaliser |\n|---|--:|--:|"
    )
    for name, folder in results.items():
        wer = json.loads((folder / "metrics.json").read_text())["wer"]
        same = normalized_wer(normalize, references, read_transcripts(folder / "hyp.txt"))
        print(f"| {name} | {wer:.2f} | {same:.2f} |")
    print(
        f"| Whisper | | {normalized_wer(normalize, references, json.loads(own.read_text())):.2f} |"
    )


if __name__ == "__main__":
    main()
