"""Aligning and transcribing a corpus's utterances, joined end to end.

    python -m benchmarks.long_recordings CHECKPOINT LibriSpeech/dev-clean-2 \\
        --lm lm.arpa.gz --digits DEMO.ckpt

Every word's utterance span is then known. The transcripts are put in sentence case and
punctuated, a sentence a line, and foreign sentences come from the utterances that are left over.
PocketSphinx (`pip install pocketsphinx`) aligns every fourth utterance alone, for agreement.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

import lfmmi
from lfmmi.data.sources.load import load_corpus
from lfmmi.metrics import WordErrorRate

SLACK = 0.1
PARTS = ("clean", "mismatched", "replaced", "pocketsphinx", "transcribe", "digits")


@dataclass
class Sentence:
    words: list[str]
    start: float = -1.0  # Negative if it is not in the audio.
    end: float = -1.0


def join(data, path, minutes, step=1):
    """Write the first so many minutes. Return their sentences, and those of the other audio."""
    (split,) = load_corpus(data, cache_dir=path.parent, splits=("test",)).tests.values()
    rate, said, now = split.audio[0].load()[1], {}, 0
    with soundfile.SoundFile(path, "w", rate, 1, "PCM_16") as file:
        for row in range(0, len(split), step):
            if now >= 60 * minutes * rate:
                break
            samples = split.audio[row].load()[0]
            file.write((samples * 32768).astype(np.int16))
            said[row] = Sentence(split.texts[row].split(), now / rate, (now + len(samples)) / rate)
            now += len(samples)
    others = [Sentence(text.split()) for row, text in enumerate(split.texts) if row not in said]
    return list(said.values()), others


def written(sentences):
    rng, lines = random.Random(0), []
    for sentence in sentences:
        words = [word.lower().replace("'", "\u2019") for word in sentence.words]
        words[:-1] = [word + rng.choices(["", ",", ";"], [30, 3, 1])[0] for word in words[:-1]]
        line = " ".join(words).capitalize() + rng.choice("....?!")
        lines.append(f"\u201c{line}\u201d" if rng.random() < 0.2 else line)
    return "\n".join(lines) + "\n"


def mismatched(said, others, seed=0):
    """A tenth of the sentences are dropped, and as many foreign ones are put in elsewhere."""
    rng, count = random.Random(seed), len(said) // 10
    missing = rng.sample(said, count)
    text = [sentence for sentence in said if sentence not in missing]
    for foreign in rng.sample(others, count):
        text.insert(rng.randrange(len(text) + 1), foreign)
    return text, missing


def replaced(said, seed=0):
    """One word in 20 becomes another word of the text. Also return which."""
    rng, text, wrong = random.Random(seed), [], []
    vocabulary = [word for sentence in said for word in sentence.words]
    for sentence in said:
        words = [rng.choice(vocabulary) if rng.random() < 0.05 else word for word in sentence.words]
        wrong += [new != old for new, old in zip(words, sentence.words, strict=True)]
        text.append(Sentence(words, sentence.start, sentence.end))
    return text, np.array(wrong)


def by_text(text, words, unsaid):
    """(words of the text, 3) their start, end and score, or NaN.

    `words` are (label, start, end, score), and `unsaid` the (start, text) of what has no times.
    """
    events = [(start, 1, [(start, end, score)]) for _, start, end, score in words]
    events += [(start, 0, [(np.nan,) * 3] * len(skipped.split())) for start, skipped in unsaid]
    rows = [row for *_, rows in sorted(events, key=lambda event: event[:2]) for row in rows]
    assert len(rows) == sum(len(sentence.words) for sentence in text)
    return np.array(rows)


def inside(text, times):
    """The shares of true words that lie in their own utterance, and of foreign ones with times."""
    spans = np.array([(sentence.start, sentence.end) for sentence in text for _ in sentence.words])
    within = (times[:, 0] >= spans[:, 0] - SLACK) & (times[:, 1] <= spans[:, 1] + SLACK)
    is_true = spans[:, 0] >= 0
    return within[is_true].mean(), np.isfinite(times[~is_true, 0]).sum() / max((~is_true).sum(), 1)


def reported(text, missing, times, extra):
    """A sentence counts if over half of its time, or of its words, is reported."""

    def overlap(sentence, start, end):
        return max(min(end, sentence.end) - max(start, sentence.start), 0)

    speech = [sum(overlap(s, *span) for span in extra) > (s.end - s.start) / 2 for s in missing]
    parts = np.split(
        np.isnan(times[:, 0]), np.cumsum([len(sentence.words) for sentence in text])[:-1]
    )
    foreign = [
        part.mean() > 0.5 for sentence, part in zip(text, parts, strict=True) if sentence.start < 0
    ]
    false = sum(not any(overlap(sentence, *span) for sentence in missing) for span in extra)
    lost = sum(
        part.sum() for sentence, part in zip(text, parts, strict=True) if sentence.start >= 0
    )
    return (
        f"reported {sum(speech)} of {len(speech)} missing and {sum(foreign)} of {len(foreign)} "
        f"foreign sentences; falsely, {false} stretches of speech and {lost} words"
    )


def auc(scores, wrong):
    """The chance that a wrong word scores below a right one. A word with no times is lowest."""
    scores = np.nan_to_num(scores, nan=-1e9)
    right = np.sort(scores[~wrong])
    below = sum(np.searchsorted(right, scores[wrong], side) for side in ("left", "right")) / 2
    return 1 - below.mean() / len(right)


def run_align(checkpoint, audio, text):
    """Run the command in a process of its own. Return `by_text`, the extra speech, and its cost."""
    (path := audio.with_suffix(".txt")).write_text(written(text), encoding="utf-8")
    out = audio.with_name("aligned")
    settings = [f"checkpoint={checkpoint}", f"audio={audio}", f"text_file={path}", f"out_dir={out}"]
    command = [sys.executable, "-m", "lfmmi", "align", *settings]
    process = subprocess.Popen(command, env=os.environ | {"OMP_NUM_THREADS": "1"})
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    words = [
        (label, float(start), round(float(start) + float(length), 3), float(confidence))
        for _, _, start, length, label, confidence in map(
            str.split, (out / "words.ctm").read_text(encoding="utf-8").splitlines()
        )
    ]
    with (out / "mismatches.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    unsaid = [(float(row["start"]), row["text"]) for row in rows if row["kind"] == "not_in_audio"]
    extra = [(float(r["start"]), float(r["end"])) for r in rows if r["kind"] == "not_in_text"]
    cost = f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB"
    return by_text(text, words, unsaid), extra, cost


def cut_out(audio, sentence, dtype="float32"):
    rate = soundfile.info(audio).samplerate
    first, end = round(sentence.start * rate), round(sentence.end * rate)
    return soundfile.read(audio, start=first, stop=end, dtype=dtype)


def beside_pocketsphinx(audio, said, times):
    from pocketsphinx import Decoder

    decoder, offsets = Decoder(lm=None, bestpath=False, loglevel="FATAL"), []
    parts = np.split(times[:, :2], np.cumsum([len(sentence.words) for sentence in said])[:-1])
    for sentence, ours in list(zip(said, parts, strict=True))[::4]:
        words = [word.lower() for word in sentence.words]
        if not all(map(decoder.lookup_word, words)):
            continue
        decoder.set_align_text(" ".join(words))
        decoder.start_utt()
        decoder.process_raw(cut_out(audio, sentence, "int16")[0].tobytes(), full_utt=True)
        decoder.end_utt()
        found = [segment for segment in decoder.seg() or () if segment.word[0] not in "<[("]
        if len(found) == len(words):
            theirs = np.array([(word.start_frame, word.end_frame + 1) for word in found]) / 100
            offsets += (ours - theirs - sentence.start).ravel().tolist()
    apart = np.nan_to_num(np.abs(offsets), nan=np.inf).round(3)
    shares = ", ".join(f"{(apart <= ms / 1000).mean():.1%} within {ms} ms" for ms in (20, 50, 100))
    return f"{len(apart)} boundaries, median {1000 * np.median(apart):.0f} ms apart; {shares}"


def transcribed(recognizer, audio, said):
    alone = []
    for sentence in said:
        samples, rate = cut_out(audio, sentence)
        alone.append(recognizer.transcribe(samples, sample_rate=rate).text)
    texts = [" ".join(sentence.words) for sentence in said]
    apart = float(WordErrorRate()(alone, texts))
    joined = float(WordErrorRate()([recognizer.transcribe(audio).text], [" ".join(texts)]))
    return f"WER {joined:.2f}% joined, {apart:.2f}% apart"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument(
        "data", type=Path, help="a Kaldi data directory or a part of LibriSpeech, of over --minutes"
    )
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--step", type=int, default=1, help="take every so many utterances")
    parser.add_argument("--lm", help="to transcribe with (default: the checkpoint's)")
    parser.add_argument("--digits", help="the checkpoint of `make demo`, for its own test set")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        audio = Path(folder, "joined.wav")
        data = {"kind": "librispeech", "root": args.data.parent, "test": args.data.name}
        said, others = join(data, audio, args.minutes, args.step)
        print(f"{said[-1].end / 60:.1f} minutes, {sum(len(s.words) for s in said)} words")
        if {"clean", "pocketsphinx"} & {*args.parts}:
            times, extra, cost = run_align(args.checkpoint, audio, said)
            print(f"Clean text: {inside(said, times)[0]:.2%} inside; {cost}")
            print(f"  {reported(said, [], times, extra)}", flush=True)
            if "pocketsphinx" in args.parts:
                print(f"PocketSphinx: {beside_pocketsphinx(audio, said, times)}", flush=True)
        if "mismatched" in args.parts:
            text, missing = mismatched(said, others)
            times, extra, cost = run_align(args.checkpoint, audio, text)
            true, foreign = inside(text, times)
            print(f"Mismatched: {true:.2%} inside, {foreign:.2%} of foreign words timed; {cost}")
            print(f"  {reported(text, missing, times, extra)}", flush=True)
        if "replaced" in args.parts:
            text, wrong = replaced(said)
            confidences = run_align(args.checkpoint, audio, text)[0][:, 2]
            low = ~(confidences >= 0.1)
            print(f"Replaced words: AUC {auc(confidences, wrong):.3f}")
            print(f"  confidence under 0.1: {low[wrong].mean():.1%} of them, ", end="")
            print(f"{low[~wrong].mean():.1%} of the others", flush=True)
        if "transcribe" in args.parts:
            recognizer = lfmmi.load(args.checkpoint, **({"lm": args.lm} if args.lm else {}))
            print(f"Transcribed: {transcribed(recognizer, audio, said)}", flush=True)
        if "digits" in args.parts and args.digits:
            said, _ = join({"kind": "digits"}, audio, np.inf)
            print(f"Synthetic digits: {transcribed(lfmmi.load(args.digits), audio, said)}")


if __name__ == "__main__":
    main()
