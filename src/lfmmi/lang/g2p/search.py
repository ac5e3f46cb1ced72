"""Beam search for a word's likeliest graphones, one letter at a time."""

import numpy as np

from lfmmi.lang.g2p.ngram import BOUNDARY, Trie
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.jit import kernel


def best_graphones(trie: Trie, sounded: Ints, spans: list[tuple[int, int]], beam: int) -> list[int]:
    """The best path on which some letter is sounded, or nothing if there is none.

    Args:
        sounded: (symbols,) 1 where a graphone has phones, else 0.
        spans: for each letter, its first graphone and the one after its last.
    """
    steps = np.array([*spans, (BOUNDARY, BOUNDARY + 1)], np.int64)
    scores = np.full((len(steps) + 1, beam), -np.inf)
    keys, previous, chosen = np.zeros((3, len(steps) + 1, beam), np.int64)
    scores[0, 0], keys[0, 0] = 0, 2 * trie.state[trie.children[0] + BOUNDARY]
    _search(*trie, sounded, steps, scores, keys, previous, chosen, np.zeros(len(sounded), np.int64))
    if scores[-1, 0] == -np.inf:
        return []
    path, rank = [], previous[-1, 0]
    for step in range(len(spans), 0, -1):
        path.append(int(chosen[step, rank]))
        rank = previous[step, rank]
    return path[::-1]


@kernel
def _search(
    children: Ints,
    symbol: Ints,
    log_prob: Floats,
    suffix: Ints,
    log_backoff: Floats,
    state: Ints,
    sounded: Ints,
    steps: Ints,  # (steps, 2)
    scores: Floats,  # (steps + 1, beam), best first, as are the next three
    keys: Ints,  # Twice the n-gram state, plus 1 once a letter has been sounded.
    previous: Ints,
    chosen: Ints,
    visited: Ints,  # (symbols,) the last hypothesis to be extended by each
) -> None:
    beam = scores.shape[1]
    for step in range(len(steps)):
        new = step + 1
        for rank in range(beam):
            score, node, visit = scores[step, rank], keys[step, rank] // 2, new * beam + rank
            while score > scores[new, beam - 1]:
                child, end = children[node], children[node + 1]
                high = end
                while child < high:
                    middle = (child + high) // 2
                    if symbol[middle] < steps[step, 0]:
                        child = middle + 1
                    else:
                        high = middle
                for arc in range(child, end):
                    graphone = symbol[arc]
                    if graphone >= steps[step, 1]:
                        break
                    if visited[graphone] == visit:  # A longer history has scored it.
                        continue
                    visited[graphone] = visit
                    total = score + log_prob[arc]
                    heard = keys[step, rank] % 2 | sounded[graphone]
                    if total <= scores[new, beam - 1] or (graphone == BOUNDARY and not heard):
                        continue
                    # It displaces the hypothesis with the same future, or else the worst.
                    key, slot = 2 * state[arc] + heard, 0
                    while (
                        slot < beam - 1 and scores[new, slot] > -np.inf and keys[new, slot] != key
                    ):
                        slot += 1
                    if total <= scores[new, slot]:
                        continue
                    while slot and scores[new, slot - 1] < total:
                        scores[new, slot] = scores[new, slot - 1]
                        keys[new, slot] = keys[new, slot - 1]
                        previous[new, slot] = previous[new, slot - 1]
                        chosen[new, slot] = chosen[new, slot - 1]
                        slot -= 1
                    scores[new, slot], keys[new, slot] = total, key
                    previous[new, slot], chosen[new, slot] = rank, graphone
                if node == 0:
                    break
                score += log_backoff[node]
                node = suffix[node]
