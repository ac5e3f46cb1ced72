"""Tiny languages, and plain ways to list a graph's paths."""

import io
import math
from collections import defaultdict
from itertools import groupby, product

import torch

from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang
from lfmmi.models.checkpoint import to_arrays, to_tensors

# "X Y" can be "a b a" in two ways, and PAUSE sounds like the optional silence.
AMBIGUOUS = {"X": ["a", "a b"], "Y": ["b a", "a"], "Z": ["b b"], "PAUSE": ["SIL"]}
SENTENCES = ["X Y", "Y", "Z X X", "X Z Y Y", "", "Y X", "X X X", "Z"] * 6


def write_lexicon(folder, entries, name="lexicon.txt"):
    path = folder / name
    lines = (f"{word} {phones}\n" for word, options in entries.items() for phones in options)
    path.write_text("".join(lines), encoding="utf-8")
    return path


def lexicon_lang(folder, entries=AMBIGUOUS, sentences=SENTENCES, **options):
    config = LangConfig(lexicon=write_lexicon(folder, entries), biphone_min_count=12, **options)
    return Lang.build(sentences, config)


def through_a_checkpoint(state):
    file = io.BytesIO()
    torch.save(to_tensors(state), file)
    return to_arrays(torch.load(io.BytesIO(file.getvalue()), weights_only=True))


def paths(graph, frames):
    """Each sequence of labels, with the weights of all the paths that read it."""
    leaving = defaultdict(list)
    for src, *arc in zip(
        *(array.tolist() for array in (graph.src, graph.dst, graph.label, graph.weight)),
        strict=True,
    ):
        leaving[src].append(arc)
    partial = [(state, (), w) for state, w in enumerate(graph.initial.tolist()) if w > -math.inf]
    for _ in range(frames):
        partial = [
            (dst, (*labels, label), total + weight)
            for state, labels, total in partial
            for dst, label, weight in leaving[state]
        ]
    found = defaultdict(list)
    for state, labels, total in partial:
        if graph.final[state] > -math.inf:
            found[labels].append(total + float(graph.final[state]))
    return dict(found)


def tokens_of(lang, columns):
    """The tokens that a sequence of columns stands for, or None if the topology forbids it."""
    if lang.topology == "ctc":
        units = [column for column, _ in groupby(columns) if column]
    else:
        units = []
        for column in columns:
            if column % 2 == 0:
                units.append(column // 2 + 1)
            elif units[-1:] != [column // 2 + 1]:
                return None
    size, pairs = len(lang.tokens), lang.hmm.biphones.tolist()
    tokens = [unit if unit < size else pairs[unit - size] % size for unit in units]
    codes = [left * size + token for left, token in zip([0, *tokens], tokens, strict=False)]
    wanted = [size + pairs.index(code) if code in pairs else code % size for code in codes]
    return tuple(tokens) if units == wanted else None


def ways_to_say(lang, entries, text):
    """The token sequences of a sentence, with or without silence in each gap."""
    gap = ["", "SIL"] if lang.units.silence else [""]
    slots = [gap]
    for word in text.split():
        slots += [entries[word], gap]
    return {tuple(map(lang.tokens.index, " ".join(parts).split())) for parts in product(*slots)}
