"""Small scorers and LMs whose answers plain Python can look up."""

import itertools
import math

import pytest
import torch

CONTEXTS = 31


def context_of(labels, blank):
    """A number that depends on the whole history, so that a misplaced state shows."""
    context = 0
    for token in (blank, *labels):
        context = (7 * context + token + 1) % CONTEXTS
    return context


class ContextReader:
    def initial_state(self, count, device):
        return (torch.zeros(count, dtype=torch.int64, device=device),)

    def step(self, tokens, state):
        context = (7 * state[0] + tokens + 1) % CONTEXTS
        return context, (context,)


class TableScorer(ContextReader):
    """Each encoded frame is a (CONTEXTS, classes) table of log-probabilities, flattened."""

    def join(self, encoded, prediction):
        return encoded.unflatten(1, (CONTEXTS, -1))[torch.arange(len(encoded)), prediction]


class TableLm(ContextReader):
    def __init__(self, table, blank=0):
        self.table, self.blank = table, blank

    def step(self, tokens, state):
        context, state = super().step(tokens, state)
        return self.table[context], state

    def next_scores(self, labels):
        return self.table[context_of(labels, self.blank)].tolist()

    def sentence_score(self, labels):
        whole = [*labels, self.blank]
        return sum(self.next_scores(labels[:n])[token] for n, token in enumerate(whole))


def random_log_probs(seed, *shape, scale=2.0):
    generator = torch.Generator().manual_seed(seed)
    return (scale * torch.randn(shape, generator=generator, dtype=torch.float64)).log_softmax(-1)


def log_sum(scores):
    top = max(scores)
    return top if top == -math.inf else top + math.log(sum(math.exp(s - top) for s in scores))


def transducer_alignments(frames, count):
    """Every way of giving `count` labels their frames."""
    return itertools.combinations_with_replacement(range(frames), count)


def transducer_path_score(frames, labels, times, scores_at, blank=0):
    """One alignment's score, where `scores_at(frame, n)` lists the scores after n labels."""
    score = sum(scores_at(times[n], n)[label] for n, label in enumerate(labels))
    return score + sum(scores_at(t, sum(at <= t for at in times))[blank] for t in range(frames))


def assert_same(found, expected):
    """Two lists of hypotheses agree in everything, and in order."""
    assert [(h.tokens, h.frames, h.finished) for h in found] == [
        (h.tokens, h.frames, h.finished) for h in expected
    ]
    assert [h.score for h in found] == pytest.approx([h.score for h in expected], abs=1e-9)
