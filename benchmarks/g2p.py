"""Measure G2P's errors on words held out of a lexicon, and its CPU time.

    python benchmarks/g2p.py cmudict.txt

A hash of each word puts a tenth of them in the test part and a twentieth in the dev part, on which
the model's settings were chosen. It trains on all but the part that is scored. A word is right if
it gets any of its pronunciations, and its phone errors are counted against the nearest.
"""

import argparse
import time
import zlib

from lfmmi.lang.g2p import G2p
from lfmmi.lang.lexicon import Lexicon


def part(word: str) -> str:
    return {0: "test", 1: "test", 2: "dev"}.get(zlib.crc32(word.encode()) % 20, "train")


def edit_distance(a: tuple[str, ...], b: tuple[str, ...]) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lexicon")
    parser.add_argument("--part", choices=["test", "dev"], default="test")
    args = parser.parse_args()
    entries = Lexicon.read(args.lexicon).entries
    held_out = [word for word in entries if part(word) == args.part]
    train = {word: entries[word] for word in entries if part(word) not in ("test", args.part)}

    start = time.process_time()
    model = G2p.train(train)
    trained = time.process_time()
    model.pronounce(held_out[0])
    ready = time.process_time()
    guesses = [model.pronounce(word) for word in held_out]
    done = time.process_time()

    nearest = [
        min((edit_distance(guess, listed), len(listed)) for listed in entries[word])
        for word, guess in zip(held_out, guesses, strict=True)
    ]
    errors, lengths = zip(*nearest, strict=True)
    rate = sum(map(bool, errors)) / len(errors)
    margin = 1.96 * (rate * (1 - rate) / len(errors)) ** 0.5
    print(f"{len(train):,} words to learn from, {len(held_out):,} held out ({args.part})")
    print(f"word errors   {100 * rate:.2f}% +- {100 * margin:.2f} (95%)")
    print(f"phone errors  {100 * sum(errors) / sum(lengths):.2f}%")
    print(f"training      {trained - start:.1f} s")
    print(f"first word    {ready - trained:.1f} s (estimates the n-gram, and loads the search)")
    print(f"pronouncing   {len(held_out) / (done - ready):,.0f} words a second")
    print(f"stored        {model.state_dict()['stream'].nbytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
