"""The graphs that are timed: from files, or else generated at the same size."""

import tempfile
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from benchmarks import synthetic
from lfmmi import Graph, read_graphs

# States, arcs and pdfs.
SIZES = {
    "den_biphone": (8338, 94495, 3612),
    "den_mono": (7973, 93763, 84),
    "den_wsj": (3033, 51022, 84),
}
_WORDS = 8000


@cache
def default_lang():
    """What `Lang` builds from a synthetic text, with no setting but the lexicon.

    The back-off states of its phone LM have thousands of arcs, which Kaldi's graphs do not.
    """
    from lfmmi.lang import Lang, LangConfig

    with tempfile.TemporaryDirectory() as folder:
        words = synthetic.write_lexicon(lexicon := Path(folder, "lexicon.txt"), _WORDS)
        texts = synthetic.sentences(words, np.linspace(5, 40, 2000).astype(int))
        return Lang.build(texts, LangConfig(lexicon=lexicon))


@cache
def denominator(name, folder):
    if name == "default":
        return default_lang().denominator()
    return (
        generate_denominator(*SIZES[name]) if folder is None else Graph.read(folder / f"{name}.fst")
    )


@cache
def classes(name, folder):
    """A graph need not read its model's last pdfs."""
    pdfs = default_lang().num_classes if name == "default" else SIZES[name][2]
    return max(pdfs, denominator(name, folder).num_classes)


def numerators(folder, batch, frames, classes):
    if folder is None:
        return [generate_numerator(frames // 2, classes, seed) for seed in range(batch)]
    graphs = read_graphs(folder / "num_biphone.ark").values()
    fitting = [graph for graph in graphs if (graph.min_frames or np.inf) <= frames]
    if not fitting:
        raise SystemExit(f"No graph in {folder / 'num_biphone.ark'} fits in {frames} frames.")
    return list(islice(cycle(fitting), batch))


def utterances(batch):
    """The output frames, of 2 to 17 s of speech, and `default_lang`'s numerators for them."""
    frames = np.linspace(67, 567, batch).astype(int)
    words = np.array([f"W{index}" for index in range(_WORDS)], object)
    texts = synthetic.sentences(words, frames // 13, seed=1)
    return frames.tolist(), list(map(default_lang().numerator, texts))


def generate_denominator(states, arcs, classes):
    """A graph like Kaldi's: uneven degrees, and a state has one pdf to enter and one to stay."""
    random, state = np.random.default_rng(0), np.arange(states)
    extra = arcs - 2 * states
    popularity = random.lognormal(0, 0.8, (2, states))
    ends = [random.choice(states, extra, p=row / row.sum()) for row in popularity]
    # A ring keeps every state reachable.
    src, dst = np.r_[state, ends[0]], np.r_[np.roll(state, 1), ends[1]]
    dst = np.where(src == dst, (dst + 1) % states, dst)
    phone = random.permutation(states) % (classes // 2)
    probability = random.exponential(size=len(src))
    probability /= 2 * np.bincount(src, probability)[src]
    return Graph(
        np.r_[src, state],
        np.r_[dst, state],
        np.r_[2 * phone[dst], 2 * phone + 1],
        np.log(np.r_[probability, np.full(states, 0.5)]),
        np.where(state == 0, 0, -np.inf),
        np.zeros(states),
    )


def generate_numerator(phones, classes, seed):
    """A start state, then a row of phones with two alternatives each."""
    state = np.arange(2 * phones + 1)
    position = (state + 1) // 2
    phone = np.random.default_rng(seed).integers(classes // 2, size=len(state))
    src, dst = np.nonzero(position[:, None] + 1 == position)
    return Graph(
        np.r_[src, state[1:]],
        np.r_[dst, state[1:]],
        np.r_[2 * phone[dst], 2 * phone[1:] + 1],
        np.full(len(src) + 2 * phones, -1.0),
        np.where(state == 0, 0, -np.inf),
        np.where(position == phones, 0, -np.inf),
    )
