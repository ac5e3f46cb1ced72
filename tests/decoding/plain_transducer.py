"""The transducer search for one utterance, one hypothesis at a time, in plain Python."""

import math
from typing import NamedTuple

from lfmmi.decoding import Hypothesis
from tests.decoding.toys import context_of, log_sum


class Live(NamedTuple):
    labels: tuple
    times: tuple
    frame: int
    score: float


def plain_search(
    tables,
    *,
    beam_size=8,
    n_best=None,
    blank=0,
    eos=None,
    max_labels=None,
    merge=True,
    force_eos_in_top_k=False,
    force_last_chunk_eoc_in_top_k=True,
    combine_eos_and_eoc_strategy="higher",
    valid_eos_max_logit_delta=5.0,
    local_eos_threshold=-100.0,
    margin=3.0,
    length_normalization=0.0,
    lm=None,
    lm_weight=0.3,
    insertion_bonus=0.0,
):
    """`tables[frame][context][symbol]` are the joint's log-probabilities."""
    if max_labels is None:
        max_labels = 2 * len(tables) + 10

    def lm_score(labels, symbol):
        return lm_weight * lm.next_scores(labels)[symbol] if lm and lm_weight else 0.0

    def extend(parent):
        """Return (total, symbol) of what goes on, and the totals of the endings that pass."""
        endings = {} if eos is None else {eos: force_eos_in_top_k}
        if parent.frame == len(tables) - 1:
            endings[blank] = force_last_chunk_eoc_in_top_k
        local = list(tables[parent.frame][context_of(parent.labels, blank)])
        for symbol in range(len(local)):
            if symbol in endings:
                local[symbol] += lm_score(parent.labels, blank)
            elif symbol != blank:
                local[symbol] += lm_score(parent.labels, symbol) + insertion_bonus
        total = [parent.score + score for score in local]
        possible = [symbol for symbol in range(len(local)) if total[symbol] > -math.inf]
        listed = sorted(possible, key=lambda symbol: (-total[symbol], symbol))[: beam_size + 2]
        for ending, forced in endings.items():
            if forced and ending in possible and ending not in listed:
                listed.remove([symbol for symbol in listed if symbol not in endings][-1])
                listed.append(ending)
        passed = [
            total[symbol]
            for symbol in listed
            if symbol in endings
            and total[symbol] > max(total) - valid_eos_max_logit_delta
            and local[symbol] > local_eos_threshold
        ]
        has_room = len(parent.labels) < max_labels
        going = [s for s in listed if s not in endings and (s == blank or has_room)]
        return [(total[symbol], symbol) for symbol in going], passed

    beam = [Live((), (), 0, 0.0)]
    seen, finished = list(beam), []
    if not tables:
        finished = [beam.pop()._replace(score=lm_score((), blank))]
        finished = [hypothesis for hypothesis in finished if hypothesis.score > -math.inf]
    while beam:
        groups = {}
        for place, parent in enumerate(beam):
            going, passed = extend(parent)
            if passed:
                choose = max if combine_eos_and_eoc_strategy == "higher" else min
                finished.append(parent._replace(score=choose(passed)))
            for total, symbol in going:
                if symbol == blank:
                    child = parent._replace(frame=parent.frame + 1)
                else:
                    child = parent._replace(
                        labels=(*parent.labels, symbol), times=(*parent.times, parent.frame)
                    )
                key = child.labels if merge else (place, symbol)
                groups.setdefault(key, []).append((-total, symbol, place, child))
        merged = [
            (-log_sum([-member[0] for member in group]), *min(group)[1:])
            for group in groups.values()
        ]
        beam = [child._replace(score=-cost) for cost, _, _, child in sorted(merged)[:beam_size]]
        if finished and not any(h.score > max(f.score for f in finished) - margin for h in beam):
            break
        seen += beam

    if not finished:
        best = max(seen, key=lambda h: (h.frame, h.score))
        return [Hypothesis(list(best.labels), best.score, list(best.times), finished=False)]
    distinct = {}
    for hypothesis in sorted(finished, key=lambda h: -h.score):
        distinct.setdefault(hypothesis.labels, hypothesis)
    ranked = sorted(
        distinct.values(),
        key=lambda h: -h.score / ((len(h.labels) + 5) / 5) ** length_normalization,
    )
    return [Hypothesis(list(h.labels), h.score, list(h.times)) for h in ranked][
        : n_best or beam_size
    ]
