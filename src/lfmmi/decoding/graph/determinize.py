"""From the search's links to a word lattice with one path for each word sequence: its best.

Weighted determinisation gives each word prefix a subset: the tokens where its last word can end,
each with its residual, which is how much more its best path costs than the subset's best. Prefixes
with equal subsets have the same future, and share a state. But an arc between two subsets stands
for several alignments, and has no times.

So the lattice's states are the subsets' members. Each member has, for each arc into its subset, one
best predecessor among the members of the subset before. A word sequence fixes the subsets, and the
predecessors then fix one path backwards from the end. That path is the sequence's best, and each
of its arcs is a run of links, with exact times and costs. Members that no such path uses are dead
ends, and are removed.

Costs here are slacks, so the best path costs 0. A member is dropped if the best cost of its subset,
its residual and its best way to the end exceed the beam together. Subsets are extended in the order
of their earliest links, so a subset's best cost is known by then.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.graph.trellis import Links
from lfmmi.support.jit import kernel

Array = NDArray[Any]

_TOKEN = np.dtype(
    [
        ("ahead", "f8"),  # The cost of the best way to the end.
        ("cost", "f8"),  # From the subset that is being extended.
        ("residual", "f8"),
        ("first_link", "i8"),  # The first and last links that leave the token.
        ("last_link", "i8"),
        ("back", "i8"),  # The best link into it, or -1 - the member that it is.
        ("seen", "i8"),  # The stamp of the last new subset that held it.
        ("member", "i8"),
    ]
)
_END = np.dtype([("cost", "f8"), ("link", "i8"), ("next", "i8")])  # Of a word, at a token.
_MEMBER = np.dtype([("token", "i8"), ("residual", "f8")])
_SUBSET = np.dtype(
    [("cost", "f8"), ("first", "i8"), ("size", "i8"), ("next_due", "i8"), ("next_alike", "i8")]
)
_ARC = np.dtype([("src", "i8"), ("dst", "i8"), ("begin", "i8"), ("end", "i8")])
_TOLERANCE = 1e-3  # Residuals this close are equal.
_MAX_LINKS_PER_ARC = 16  # On average. It bounds the memory for runs of links.
_MAX_VISITS_PER_ARC = 400  # On average. It bounds the time.


def determinize(links: Links, beam: float, max_arcs: int) -> tuple[Array, Array, Array] | None:
    """Return None if the result would be too large. Otherwise, for arcs in topological order:

    - their states, (2, arcs), numbered in that order;
    - their ranges, (2, arcs), in the last array;
    - runs of links, each listed backwards from the link that bears its word.
    """
    count = len(links.src)
    # Try small buffers first: allocating large ones takes longer than making a small lattice.
    if 8 * count < max_arcs and (small := determinize(links, beam, count)) is not None:
        return small
    tokens = np.zeros(links.dst[-1] + 1, _TOKEN)
    tokens["ahead"][:-1], tokens["cost"], tokens["first_link"] = np.inf, np.inf, count
    worded = np.flatnonzero(links.word)
    words, word = np.unique(links.word[worded], return_inverse=True)
    pairs, pair = np.unique(word * len(tokens) + links.dst[worded], return_inverse=True)
    end_of = np.full(count, -1)
    end_of[worded] = pair
    ends = np.zeros(len(pairs), _END)
    ends["cost"] = np.inf
    members, arcs = np.empty(max_arcs + 1, _MEMBER), np.empty(max_arcs, _ARC)
    runs = np.empty(_MAX_LINKS_PER_ARC * max_arcs + count, np.int32)
    num_arcs, num_members = _determinize(
        src=links.src,
        dst=links.dst,
        slack=links.slack,
        end_of=end_of,
        word_of=pairs // len(tokens),
        tokens=tokens,
        ends=ends,
        heads=np.full(len(words), -1),
        words=np.empty(len(words), np.int64),
        reached=np.empty(len(tokens), np.int64),
        due=np.full(count + 1, -1),
        alike=np.full(4 * len(tokens), -1),
        subsets=np.empty(max_arcs + 1, _SUBSET),
        members=members,
        arcs=arcs,
        runs=runs,
        beam=beam + _TOLERANCE,
    )
    if num_arcs < 0:
        return None
    number = np.empty(num_members, np.int64)
    number[np.argsort(tokens["first_link"][members["token"][:num_members]], kind="stable")] = (
        np.arange(num_members)
    )
    arcs = arcs[np.argsort(number[arcs["src"][:num_arcs]], kind="stable")]
    return number[[arcs["src"], arcs["dst"]]], np.array([arcs["begin"], arcs["end"]]), runs


@kernel
def _determinize(
    src: Array,
    dst: Array,
    slack: Array,
    end_of: Array,  # (links,) the pair of a link's word and token, or -1 if it has no word.
    word_of: Array,  # (ends,)
    tokens: Array,
    ends: Array,
    heads: Array,  # (words,) lists of the ends that this subset reaches.
    words: Array,
    reached: Array,
    due: Array,  # (links + 1,) lists of the subsets with this earliest link.
    alike: Array,  # Lists of the subsets with this hash.
    subsets: Array,
    members: Array,
    arcs: Array,
    runs: Array,
    beam: float,
) -> tuple[int, int]:
    for link in range(len(src) - 1, -1, -1):
        token = tokens[src[link]]
        token.ahead = min(token.ahead, slack[link] + tokens[dst[link]].ahead)
        token.first_link, token.last_link = link, max(token.last_link, link)
    members[0].token, members[0].residual = 0, 0.0
    subsets[0].cost, subsets[0].first, subsets[0].size, subsets[0].next_due = 0.0, 0, 1, -1
    due[0], num_subsets, num_members, num_arcs, num_runs = 0, 1, 1, 0, 0
    visits, stamp = _MAX_VISITS_PER_ARC * len(arcs) + len(src), 0
    for earliest in range(len(src)):
        while due[earliest] >= 0:
            subset = subsets[due[earliest]]
            due[earliest] = subset.next_due

            # Find the best path from the members to each next word's end.
            room, last, num_reached, num_words = beam - subset.cost, 0, 0, 0
            for member in range(subset.first, subset.first + subset.size):
                token = tokens[members[member].token]
                token.cost, token.back = members[member].residual, -1 - member
                reached[num_reached], last = members[member].token, max(last, token.last_link)
                num_reached += 1
            link = earliest
            while link <= last:
                cost, token = tokens[src[link]].cost + slack[link], tokens[dst[link]]
                if cost + token.ahead <= room and cost < np.inf:
                    end = end_of[link]
                    if end < 0 and cost < token.cost:
                        if token.cost == np.inf:
                            reached[num_reached], last = dst[link], max(last, token.last_link)
                            num_reached += 1
                        token.cost, token.back = cost, link
                    elif end >= 0 and cost < ends[end].cost:
                        if ends[end].cost == np.inf:
                            word = word_of[end]
                            if heads[word] < 0:
                                words[num_words] = word
                                num_words += 1
                            ends[end].next, heads[word] = heads[word], end
                        ends[end].cost, ends[end].link = cost, link
                link += 1
            visits -= last - earliest

            for index in range(num_words):
                head, heads[words[index]] = heads[words[index]], -1
                least, size, soonest, end = np.inf, 0, len(src), head
                while end >= 0:
                    least, size, end = min(least, ends[end].cost), size + 1, ends[end].next
                if num_arcs + size > len(arcs) or visits < 0:
                    return -1, -1
                stamp, code, end = stamp + 1, 0, head
                while end >= 0:
                    at = dst[ends[end].link]
                    tokens[at].seen, tokens[at].residual = stamp, ends[end].cost - least
                    code += at * 40503 + int(min(tokens[at].residual, 1e6) * 16 + 0.37) * (at | 1)
                    soonest, end = min(soonest, tokens[at].first_link), ends[end].next
                code %= len(alike)

                found = alike[code]
                while found >= 0:
                    other, same = subsets[found], 0
                    while other.size == size and same < size:
                        token = tokens[members[other.first + same].token]
                        gap = abs(token.residual - members[other.first + same].residual)
                        if token.seen != stamp or gap > _TOLERANCE:
                            break
                        token.member = other.first + same
                        same += 1
                    if same == size:
                        other.cost = min(other.cost, subset.cost + least)
                        break
                    found, visits = other.next_alike, visits - 1
                if found < 0:
                    other = subsets[num_subsets]
                    other.cost, other.first, other.size = subset.cost + least, num_members, size
                    other.next_alike, alike[code] = alike[code], num_subsets
                    other.next_due, due[soonest] = due[soonest], num_subsets
                    num_subsets += 1

                end = head
                while end >= 0:
                    link = ends[end].link
                    token, arc = tokens[dst[link]], arcs[num_arcs]
                    if found < 0:
                        token.member = num_members
                        members[num_members].token = dst[link]
                        members[num_members].residual = token.residual
                        num_members += 1
                    arc.begin = num_runs
                    while link >= 0:
                        if num_runs == len(runs):
                            return -1, -1
                        runs[num_runs], link = link, tokens[src[link]].back
                        num_runs += 1
                    arc.src, arc.dst, arc.end = -1 - link, token.member, num_runs
                    num_arcs += 1
                    ends[end].cost, end = np.inf, ends[end].next

            for index in range(num_reached):
                tokens[reached[index]].cost = np.inf
    return num_arcs, num_members
