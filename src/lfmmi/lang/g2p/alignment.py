"""Aligning each letter of a lexicon with the phones that it gives: none, one or several.

A letter with its phones is a graphone. Letters that give one phone together, as "sh" does, come
out as a sounded letter beside a silent one, and the n-gram learns that they belong together. So
every alignment of a word has the same number of graphones, and EM has no bias towards long ones.

With alpha[i, j] the probability that the first i letters give the first j phones,

    alpha[i + 1, j + k] += alpha[i, j] * p(phones j to j + k | letter i).

A letter gives at most twice the lexicon's mean number of phones, or what its entry needs.
Entries with equal numbers of letters and phones go through this together, along the last axis.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lfmmi.graphs.fst_operations import distinct
from lfmmi.support.arrays import Floats, Ints

Graphone = tuple[str, tuple[str, ...]]  # A letter and its phones.
Entry = tuple[str, tuple[str, ...]]  # A word's letters and its phones.

_ITERATIONS = 10
_FIRST_ODDS = 0.1  # Of each phone more or fewer than one, before EM has seen any data.
_FLOOR = 1e-30


def align(entries: Sequence[Entry]) -> list[list[Graphone]]:
    """Each entry's likeliest graphones, in the order given."""
    lattices, graphone_letter, graphone_size = _lattices(entries)
    probability = _FIRST_ODDS ** np.abs(graphone_size - 1.0)
    for _ in range(_ITERATIONS):
        counts = np.zeros(len(probability))
        for arcs in lattices.values():
            _add_expected_counts(arcs, probability, counts)
        totals = np.bincount(graphone_letter, counts)[graphone_letter]
        probability = np.maximum(counts / np.maximum(totals, _FLOOR), _FLOOR)
    # Whole numbers add exactly, so a tie (which "l" of "ll" is silent?) always breaks one way.
    score = np.round(np.log(probability) * 1024)
    aligned: list[list[Graphone]] = [[] for _ in entries]
    shared: dict[Graphone, Graphone] = {}
    for rows, arcs in lattices.items():
        for row, ends in zip(rows, _best_boundaries(arcs, score).T.tolist(), strict=True):
            letters, phones = entries[row]
            chunks = (phones[start:end] for start, end in pairwise(ends))
            graphones = zip(letters, chunks, strict=True)
            aligned[row] = [shared.setdefault(graphone, graphone) for graphone in graphones]
    return aligned


def _lattices(entries: Sequence[Entry]) -> tuple[dict[tuple[int, ...], list[Ints]], Ints, Ints]:
    """Number every possible graphone. Return the arcs, and each graphone's letter and size.

    For each group of entries, `arcs[k]` is (letters, phones + 1 - k, entries): the graphone in
    which letter i gives k phones from phone j on.
    """
    groups = defaultdict(list)
    for row, (letters, phones) in enumerate(entries):
        groups[len(letters), len(phones)].append(row)
    all_letters = "".join(letters for letters, _ in entries)
    phones_per_letter = sum(len(phones) for _, phones in entries) / len(all_letters)
    # This is 2 for English, and more where a letter is a syllable.
    usual_max_phones = max(2, math.ceil(2 * phones_per_letter))
    letter_ids = {letter: index for index, letter in enumerate(sorted(set(all_letters)))}
    chunk_ids: dict[tuple[str, ...], int] = defaultdict(lambda: len(chunk_ids))
    lattices = {}
    for (num_letters, num_phones), rows in groups.items():
        words, pronunciations = zip(*(entries[row] for row in rows), strict=True)
        letter = np.array([[letter_ids[c] for c in word] for word in words]).T[:, None]
        widest = min(max(usual_max_phones, math.ceil(num_phones / num_letters)), num_phones)
        arcs = []
        for k in range(widest + 1):
            starts = range(num_phones + 1 - k)
            chunk = np.array([[chunk_ids[p[j : j + k]] for p in pronunciations] for j in starts])
            arcs.append(np.ascontiguousarray(chunk * len(letter_ids) + letter))
        lattices[tuple(rows)] = arcs
    every = [codes for arcs in lattices.values() for codes in arcs]
    known = distinct(np.concatenate([distinct(codes.ravel()) for codes in every]))
    for codes in every:
        codes[:] = np.searchsorted(known, codes)
    chunk, letter = np.divmod(known, len(letter_ids))
    return lattices, letter, np.array([len(phones) for phones in chunk_ids])[chunk]


def _add_expected_counts(arcs: list[Ints], probability: Floats, counts: Floats) -> None:
    letters, ends, entries = arcs[0].shape
    weights = [probability[graphones] for graphones in arcs]
    alpha, beta = np.zeros((2, letters + 1, ends, entries))
    alpha[0, 0] = beta[-1, -1] = 1
    for i in range(letters):
        back = letters - 1 - i
        for k, weight in enumerate(weights):
            alpha[i + 1, k:] += alpha[i, : ends - k] * weight[i]
            beta[back, : ends - k] += beta[back + 1, k:] * weight[back]
    alpha /= np.maximum(alpha[-1, -1], 1e-300)
    for k, weight in enumerate(weights):
        np.add.at(counts, arcs[k].ravel(), (alpha[:-1, : ends - k] * weight * beta[1:, k:]).ravel())


def _best_boundaries(arcs: list[Ints], score: Floats) -> Ints:
    """(letters + 1, entries): how many phones come before each letter on the best path."""
    letters, ends, entries = arcs[0].shape
    best = np.full((ends, entries), -np.inf)
    best[0] = 0
    sizes = []
    for i in range(letters):
        options = np.full((len(arcs), ends, entries), -np.inf)
        for k, graphone in enumerate(arcs):
            options[k, k:] = best[: ends - k] + score[graphone[i]]
        sizes.append(options.argmax(0))
        best = options.max(0)
    boundaries = np.full((letters + 1, entries), ends - 1)
    for i in reversed(range(letters)):
        boundaries[i] = boundaries[i + 1] - sizes[i][boundaries[i + 1], np.arange(entries)]
    return boundaries
