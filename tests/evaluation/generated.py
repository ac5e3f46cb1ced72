"""Seeded texts, on which other toolkits gave the answers that the tests hold."""

import random

from lfmmi.evaluation.records import Header, Record, Result

_SYLLABLES = ["ba", "na", "lo", "mé", "k", "tri", "s", "aa"]


def sentences(seed, count):
    rng = random.Random(seed)

    def word():
        return "".join(rng.choices(_SYLLABLES, range(8, 0, -1), k=rng.choice([1, 1, 1, 2, 2, 3])))

    return [" ".join(word() for _ in range(rng.randint(1, 9))) for _ in range(count)]


def garble(text, rng, rate):
    words = []
    for word in text.split():
        others = [[], [rng.choice(_SYLLABLES)], [word, rng.choice(_SYLLABLES)]]
        words += rng.choice(others) if rng.random() < rate else [word]
    return " ".join(words)


def result(rate=0.3, checkpoint="a.ckpt", data="test"):
    """A made-up system that gets about `rate` of the words wrong."""
    rng = random.Random(int(100 * rate))
    records = []
    for row, text in enumerate(["", *sentences(7, 119)]):
        hypothesis = garble(text, rng, rate) if text else "k"
        scores = {"log_prob": -1.0 - row, "frames": 50, "tokens": len(text)}
        records.append(Record(f"u{row:03}", text, hypothesis, f"s{row % 4}", **scores))
    return Result(Header("ctc", checkpoint, data), records)


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(path)


def write_kaldi_text(path, records, field):
    return write_lines(path, (f"{record.id} {getattr(record, field)}" for record in records))
