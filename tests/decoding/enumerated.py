"""Small random graphs, and every word sequence in them, found by walking each path."""

import math

import numpy as np

from lfmmi.decoding.graph.arc_table import ArcTable
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.graphs.fst import Fst

WORDS = ["A", "B", "C"]


def graph_of(arcs, final, num_classes=3):
    """Each arc is (src, dst, input label, word label, cost)."""
    *indices, cost = np.array(arcs).T
    fst = Fst(0, *np.array(indices, np.int32), cost.astype(np.float32), np.array(final, np.float32))
    return DecodingGraph(ArcTable.from_fst(fst), WORDS, num_classes, "kaldi")


def random_case(seed, frames=5, states=4):
    """A graph with epsilons, words on epsilons and negative costs, and scores for it."""
    random = np.random.default_rng(seed)
    arcs = [
        (src, random.integers(states), random.integers(1, 4), max(0, random.integers(-3, 4)), cost)
        for src in range(states)
        for cost in random.normal(1, 1, 2)
    ]
    rank = random.permutation(states)
    for _ in range(3):
        src, dst = rank[np.sort(random.choice(states, 2, replace=False))]
        arcs.append((src, dst, 0, max(0, random.integers(-5, 4)), random.normal()))
    final = np.where(np.arange(states) == rank[0], np.inf, random.random(states))
    return graph_of(arcs, final), 2 * random.normal(size=(frames, 3)).astype(np.float32)


def sentences(graph, scores, lm_weight=1.0, insertion_penalty=0.0):
    """For each word sequence, its best path's (cost, acoustic cost, frames read at each word)."""
    fst, best = graph.fst, {}
    arcs = list(
        zip(*(a.tolist() for a in (fst.dst, fst.ilabel, fst.olabel, fst.cost)), strict=True)
    )
    leaving = [[arcs[n] for n in np.flatnonzero(fst.src == s)] for s in range(fst.num_states)]

    def walk(state, frame, words, times, lm, acoustic):
        if frame == len(scores) and fst.final_cost[state] < math.inf:
            cost = acoustic + lm_weight * (lm + float(fst.final_cost[state]))
            found = (cost + insertion_penalty * len(words), acoustic, times)
            best[words] = min(found, best.get(words, found))
        for dst, label, word, cost in leaving[state]:
            if not label or frame < len(scores):
                after = frame + bool(label)
                said = ((*words, WORDS[word - 1]), (*times, after)) if word else (words, times)
                heard = acoustic - float(scores[frame, label - 1]) if label else acoustic
                walk(dst, after, *said, lm + cost, heard)

    walk(0, 0, (), (), 0.0, 0.0)
    return best


def parses(lang, words, tokens):
    """Every sequence of words that the tokens can be read as."""
    if not tokens:
        yield ()
    if tokens[:1] == (lang.units.silence,):
        yield from parses(lang, words, tokens[1:])
    for word in words:
        for spelling in lang.units.spellings(word):
            if tokens[: len(spelling.tokens)] == spelling.tokens:
                for rest in parses(lang, words, tokens[len(spelling.tokens) :]):
                    yield (word, *rest)


def read_arpa_table(path):
    """Each n-gram's log10 probability and back-off weight."""
    table, order = {}, 0
    for fields in map(str.split, path.read_text().splitlines()):
        if fields and fields[0].endswith("-grams:"):
            order += 1
        elif order and len(fields) > order:
            table[tuple(fields[1 : order + 1])] = float(fields[0]), float([*fields, 0][order + 1])
    return table


def arpa_log_prob(table, words):
    """A sentence's natural log-probability, by the definition of back-off."""

    def log10_prob(ngram):
        if ngram in table:
            return table[ngram][0] if table[ngram][0] > -99 else -math.inf
        if len(ngram) == 1:
            return -math.inf
        return table.get(ngram[:-1], (0, 0))[1] + log10_prob(ngram[1:])

    sentence = ("<s>", *words, "</s>")
    return math.log(10) * sum(log10_prob(sentence[:end]) for end in range(2, len(sentence) + 1))
