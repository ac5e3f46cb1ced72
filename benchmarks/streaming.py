"""Measure a model as a stream: its WER beside the offline one, its delay, its cost and its memory.

    python -m benchmarks.streaming MODEL DATA [--decode lm=FILE] [--utterances N] [--hours H]

MODEL is a checkpoint or an exported folder, and DATA a LibriSpeech folder or a Kaldi directory.
Each utterance is a stream of its own, given in pieces of 200 ms on one thread.

A word's delay runs from its end, as the finished sentence times it, to the end of the piece after
which it first stood in its place among the partial words, plus that piece's CPU time. Words in the
last second of an utterance are left out, since the end of the audio hurries them.

`--hours` then plays the utterances round and round into one stream, and watches its memory.
"""

import argparse
import itertools
import math
import os
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np

import lfmmi
from lfmmi.audio.resampling import resample
from lfmmi.cli.transcribe import decode_settings
from lfmmi.data.sources.load import load_corpus
from lfmmi.metrics.edits import Errors
from lfmmi.text.words import in_case

PIECE_SECONDS = 0.2


def pieces(samples, rate):
    size = round(PIECE_SECONDS * rate)
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def streamed(recognizer, samples, rate):
    """One utterance's sentences, its words' delays, and the CPU seconds that the stream took."""
    began = time.process_time()
    stream, sentences, first_seen, heard = recognizer.stream(rate), [], {}, 0.0
    for piece in pieces(samples, rate):
        start = time.process_time()
        ended = stream.accept(piece)
        heard += len(piece) / rate
        now = heard + time.process_time() - start
        texts = [*(sentence.text for sentence in ended), stream.partial]
        for number, text in enumerate(texts, len(sentences)):
            for place, word in enumerate(text.split()):
                first_seen.setdefault((number, place, word), now)
        sentences += ended
    sentences += stream.finish()
    seconds = time.process_time() - began
    delays = [
        first_seen.get((number, place, word.label), heard) - word.end
        for number, sentence in enumerate(sentences)
        for place, word in enumerate(sentence.words)
        if word.end < heard - 1
    ]
    return sentences, delays, seconds


def look_ahead(description):
    """The seconds of audio that an output frame needs after its own end."""
    if description.traits.context is None:
        return math.inf
    features = description.features
    overhang = (features.options.get("frame_length", 0.025) - features.frame_shift) / 2
    return description.traits.context[1] * features.frame_shift + overhang


def compare(recognizer, split, rows):
    streamed(recognizer, *split.audio[rows[0]].load())  # Loads the compiled kernels.
    case = recognizer.load_search().case
    errors, cpu = {"Offline": Errors(), "Streamed": Errors()}, {"Offline": 0.0, "Streamed": 0.0}
    delays, duration, num_sentences = [], 0.0, 0
    # In two passes, so that neither finds the LM's rows in its cache from the other.
    for row in rows:
        samples, rate = split.audio[row].load()
        sentences, new_delays, seconds = streamed(recognizer, samples, rate)
        words = " ".join(sentence.text for sentence in sentences).split()
        errors["Streamed"] += Errors.between(in_case(split.texts[row], case).split(), words)
        cpu["Streamed"] += seconds
        delays += new_delays
        duration += len(samples) / rate
        num_sentences += len(sentences)
    for row in rows:
        samples, rate = split.audio[row].load()
        start = time.process_time()
        words = recognizer.transcribe(samples, sample_rate=rate).text.split()
        cpu["Offline"] += time.process_time() - start
        errors["Offline"] += Errors.between(in_case(split.texts[row], case).split(), words)
    print(f"{len(rows)} utterances, {duration:.0f} s, streamed as {num_sentences} sentences.\n")
    print("| | WER | Errors | CPU time, of real time |\n|---|--:|--:|--:|")
    for name, found in errors.items():
        print(f"| {name} | {found.rate:.2f} | {found.total} | {cpu[name] / duration:.2%} |")
    print(f"\nLook-ahead: {1000 * look_ahead(recognizer.description):.0f} ms.")
    if delays:
        median, late = 1000 * np.percentile(delays, [50, 90])
        print(f"Delay of {len(delays)} words: median {median:.0f} ms, 90% within {late:.0f} ms.")


def resident_megabytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def watch_memory(recognizer, split, rows, hours):
    rate = recognizer.description.features.sample_rate
    stream, heard, reported, cpu = recognizer.stream(rate), 0.0, 0.0, 0.0
    marks = [3600 * hours * share for share in (0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1)]
    print("\n| Minutes of one stream | Resident memory | CPU time, of real time |\n|--:|--:|--:|")
    for row in itertools.cycle(rows):
        samples = resample(*split.audio[row].load(), rate)
        start = time.process_time()
        for piece in pieces(samples, rate):
            stream.accept(piece)
        cpu += time.process_time() - start
        heard += len(samples) / rate
        if heard >= marks[0]:
            share = cpu / (heard - reported)
            print(f"| {heard / 60:.1f} | {resident_megabytes():.0f} MB | {share:.2%} |", flush=True)
            reported, cpu = heard, 0.0
            if not (marks := [mark for mark in marks if mark > heard]):
                return


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--decode", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--utterances", type=int, help="only so many, evenly spread")
    parser.add_argument("--hours", type=float, default=0, help="of one long stream (Linux only)")
    args = parser.parse_args()
    recognizer = lfmmi.load(args.model, **decode_settings(args.decode))
    with tempfile.TemporaryDirectory() as cache:
        options = {"kind": "auto", "test": args.data}
        corpus = load_corpus(options, cache_dir=cache, splits=["test"], feature_kind="fbank")
        (split,) = corpus.splits().values()
        count = min(args.utterances or len(split), len(split))
        rows = [index * len(split) // count for index in range(count)]
        compare(recognizer, split, rows)
        if args.hours:
            watch_memory(recognizer, split, rows, args.hours)


if __name__ == "__main__":
    main()
