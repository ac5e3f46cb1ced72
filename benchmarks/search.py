"""Time `ctc_beam_search` against pyctcdecode on one core, and compare what they find.

pyctcdecode pins an old numpy, so it runs in an environment of its own:

    python -m venv peer && peer/bin/pip install pyctcdecode
    python -m benchmarks.search --peer-python peer/bin/python

That interpreter runs this same file, which therefore imports torch and lfmmi only where needed.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

# The share of frames at which a few other classes compete with the peak. With none, pyctcdecode's
# default pruning leaves one class a frame and one hypothesis: it is then a greedy search.
CONTESTED = {"one class a frame": 0.0, "peaked": 0.25, "uncertain": 0.75}
FIRST_LETTER = 0x4E00  # The peer decodes to text, so each label is written as one CJK character.


def synthetic_scores(batch, frames, classes, contested, seed):
    """Log-probabilities like a trained model's: a peak at every frame, 70% of them blanks."""
    random = np.random.default_rng(seed)
    logits = random.standard_normal((batch * frames, classes))
    rows = np.arange(len(logits))
    peaks = np.where(random.random(len(rows)) < 0.7, 0, random.integers(1, classes, len(rows)))
    logits[rows, peaks] = 12
    rows = rows[random.random(len(rows)) < contested]
    blanks = np.zeros((1, len(rows)), int)
    for rivals in np.concatenate([blanks, random.integers(1, classes, (2, len(rows)))]):
        logits[rows, rivals] = np.maximum(logits[rows, rivals], random.uniform(6, 12, len(rows)))
    logits -= np.log(np.exp(logits).sum(1, keepdims=True))
    return logits.reshape(batch, frames, classes).astype(np.float32)


def timed(search, repeats):
    """The least CPU time of several runs, and the result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = search()
        times.append(time.process_time() - start)
    return min(times), result


def run_peer(path, beam, repeats):
    from pyctcdecode import build_ctcdecoder

    scores = np.load(path)
    decoder = build_ctcdecoder(["", *(chr(FIRST_LETTER + i) for i in range(1, scores.shape[2]))])
    seconds, texts = timed(
        lambda: [decoder.decode_beams(row, beam_width=beam)[0][0] for row in scores], repeats
    )
    print(json.dumps([seconds, [[ord(c) - FIRST_LETTER for c in text] for text in texts]]))


def ask_peer(scores, args):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "scores.npy"
        np.save(path, scores)
        options = ["--as-peer", path, "--beam", str(args.beam), "--repeats", str(args.repeats)]
        peer = subprocess.run(
            [args.peer_python, "-I", __file__, *options], capture_output=True, text=True
        )
    if peer.returncode:
        raise SystemExit(f"pyctcdecode failed in {args.peer_python}:\n{peer.stderr}")
    return json.loads(peer.stdout)


def exact_scores(log_probs, sequences):
    """Each sequence's sum over all its alignments, by torch's CTC in float64."""
    import torch

    batch, frames, _ = log_probs.shape
    return -torch.nn.functional.ctc_loss(
        log_probs.double().transpose(0, 1),
        torch.tensor([token for tokens in sequences for token in tokens], dtype=torch.int64),
        [frames] * batch,
        [len(tokens) for tokens in sequences],
        reduction="none",
    )


def compare(name, args):
    import torch

    from lfmmi.decoding import ctc_beam_search

    torch.set_num_threads(1)
    scores = synthetic_scores(args.batch, args.frames, args.classes, CONTESTED[name], args.seed)
    log_probs, lengths = torch.from_numpy(scores), [args.frames] * args.batch
    ours, found = timed(
        lambda: ctc_beam_search(log_probs, lengths, beam_size=args.beam), args.repeats
    )
    theirs, sequences = ask_peer(scores, args)
    gain = exact_scores(log_probs, [beam[0].tokens for beam in found])
    gain -= exact_scores(log_probs, sequences)
    better, worse = int((gain > 1e-6).sum()), int((gain < -1e-6).sum())
    print(
        f"| {name} | {np.exp(scores.max(2)).mean():.2f} | {ours * 1e3:.0f} ms "
        f"| {theirs * 1e3:.0f} ms | {theirs / ours:.1f}x "
        f"| {better} / {args.batch - better - worse} / {worse} | {gain.mean():+.3f} |"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--peer-python", help="an interpreter that has pyctcdecode")
    mode.add_argument("--as-peer", help=argparse.SUPPRESS)
    defaults = {"batch": 32, "frames": 400, "classes": 500, "beam": 8, "repeats": 5, "seed": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    if args.as_peer:
        run_peer(args.as_peer, args.beam, args.repeats)
        return
    print(
        "| Scores | Mean peak | lfmmi | pyctcdecode | Ratio | Better / same / worse | Mean gain |"
    )
    print("|---|---|---|---|---|---|---|")
    for name in CONTESTED:
        compare(name, args)


if __name__ == "__main__":
    main()
