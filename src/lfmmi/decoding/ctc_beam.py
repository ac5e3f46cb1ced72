"""CTC prefix search.

A prefix keeps two scores: that of its alignments which end in a blank, and that of those which end
in its last label. With y the frame's probabilities, c that label, and total = blank + label:

    blank'        = total * y[blank]
    label'        = label * y[c] + (its parent's extension by c, if the parent is in the beam)
    extension[d]  = (blank if d == c else total) * y[d]

An extension that is already in the beam is counted there, and is no candidate of its own.

A step's tensors are tiny, so its time is the number of operations. That is why candidates are
written into buffers that last, and why constants are tensors, which need no converting.
"""

import torch
from torch import Tensor

from lfmmi.decoding.checks import (
    Lengths,
    check_column,
    check_count,
    check_scores,
    checked_lengths,
)
from lfmmi.decoding.histories import Histories
from lfmmi.decoding.hypothesis import Hypothesis
from lfmmi.decoding.protocols import TokenLm
from lfmmi.decoding.readers import Fusion, check_fusion
from lfmmi.decoding.top import wide_topk

# Frames whose best labels are found together: enough to spread the cost, in bounded memory.
_BLOCK = 100


@torch.inference_mode()
def ctc_beam_search(
    log_probs: Tensor,
    lengths: Lengths,
    *,
    beam_size: int = 8,
    n_best: int | None = None,
    blank: int = 0,
    lm: TokenLm | None = None,
    lm_weight: float = 0.3,
    insertion_bonus: float = 0.0,
) -> list[list[Hypothesis]]:
    """Find the likeliest label sequences, each summed over its alignments.

    Args:
        log_probs: (batch, frames, classes).
        lengths: (batch,)
        beam_size: the prefixes kept after each frame. Nothing else prunes.
        n_best: the most hypotheses to return; by default the whole beam.
        blank: the blank's column.
        lm: a language model over the same classes, for shallow fusion.
        lm_weight: the weight of its log-probabilities, the end of the sentence included.
        insertion_bonus: added for each label, with or without an LM.

    Returns:
        For each utterance, its hypotheses, best first. There are none if all score `-inf`.
    """
    sizes = checked_lengths("log_probs", log_probs, lengths)
    batch, _, classes = log_probs.shape
    check_column("blank", blank, classes)
    check_count("beam_size", beam_size, 1)
    check_count("n_best", n_best, 1, optional=True)
    check_fusion(lm_weight, insertion_bonus)
    if not batch:
        return []
    log_probs = log_probs[:, : int(sizes.max())]
    log_probs = log_probs.to(torch.promote_types(log_probs.dtype, torch.float32))
    padding = torch.arange(log_probs.shape[1], device=sizes.device) >= sizes[:, None]
    largest = log_probs.amax(2).masked_fill(padding, 0)
    check_scores("log_probs", largest, torch.arange(batch), normalised=True)

    if lm is not None and lm_weight:
        fusion = Fusion(lm, lm_weight, (batch, beam_size), blank, log_probs.device)
        found = _search_fused(log_probs, padding, beam_size, blank, insertion_bonus, fusion)
    else:
        found = _search(log_probs, padding, beam_size, blank, insertion_bonus)
    # Padding can shuffle prefixes that tie, so their order is settled by their tokens.
    return [sorted(beam, key=lambda h: (-h.score, h.tokens))[:n_best] for beam in found]


def _search(
    log_probs: Tensor, padding: Tensor, beam: int, blank: int, bonus: float
) -> list[list[Hypothesis]]:
    """Search without an LM, scoring only the extensions that can enter the beam.

    Extend the i-th best prefix, counted from 1, by the label that r others beat. The same or
    better prefixes with the same or better labels make i * (r + 1) extensions, of which at most i
    repeat a last label and so score less. If i * r exceeds the beam, the rest already fill it.
    """
    count = min(beam + 2, log_probs.shape[2])  # Labels of rank 0 to `beam`, and the blank.
    wanted = torch.arange(1, beam + 1)[:, None] * torch.arange(count - 1) <= beam
    places, ranks = wanted.to(log_probs.device).nonzero(as_tuple=True)
    beams = _Beams(log_probs, padding, beam, blank, bonus, places)
    for first in range(0, log_probs.shape[1], _BLOCK):
        block = slice(first, first + _BLOCK)
        gains, labels = wide_topk(log_probs[:, block].transpose(0, 1), count)
        gains = gains.masked_fill(padding.T[block, :, None], -torch.inf) + bonus
        columns = ranks + (labels == blank).cumsum(2).clamp_(max=1)[:, :, ranks]
        for extensions in zip(labels.gather(2, columns), gains.gather(2, columns), strict=True):
            beams.step(*extensions)
    return beams.hypotheses(beams.total)


def _search_fused(
    log_probs: Tensor, padding: Tensor, beam: int, blank: int, bonus: float, fusion: Fusion
) -> list[list[Hypothesis]]:
    """Search with an LM, which ranks the labels differently for each prefix."""
    classes = log_probs.shape[2]
    # Of a prefix's best beam + 1 labels, all but its own last one beat the labels after them.
    count = min(beam + 1, classes)
    places = torch.arange(beam, device=log_probs.device).repeat_interleave(count)
    beams = _Beams(log_probs, padding, beam, blank, bonus, places)
    for scores, ended in zip(log_probs.unbind(1), padding.unbind(1), strict=True):
        lm_scores = fusion.scores(classes, scores.dtype)
        scores = scores.masked_fill(ended[:, None], -torch.inf) + bonus
        scores[:, blank] = -torch.inf
        gains, labels = wide_topk(lm_scores + scores[:, None], count)
        rows, symbols = beams.step(labels.flatten(1), gains.flatten(1), lm_scores.flatten(1))
        fusion.reorder(rows)
        fusion.read(symbols.where(beams.total > -torch.inf, blank).view(-1))
    return beams.hypotheses(beams.total + fusion.ends(log_probs.dtype))


class _Candidates:
    """One value for each candidate: first the beam's own prefixes, then their extensions."""

    def __init__(self, values: Tensor, beam: int) -> None:
        self.all = values  # (batch, beam + extensions)
        self.own, self.new = values[:, :beam], values[:, beam:]


class _Beams:
    """Each utterance's prefixes, best first. An empty place scores `-inf`.

    Args:
        log_probs: (batch, frames, classes).
        padding: (batch, frames) true past each length.
        places: (extensions,) the place in the beam of the prefix that each extension extends.
    """

    def __init__(
        self,
        log_probs: Tensor,
        padding: Tensor,
        beam: int,
        blank: int,
        bonus: float,
        places: Tensor,
    ) -> None:
        batch, frames, self.classes = log_probs.shape
        device = log_probs.device
        self.beam, self.bonus = beam, bonus
        self.histories = Histories(batch, beam, blank, device)
        self.ends_in_label = log_probs.new_full((batch, beam), -torch.inf)
        self.ends_in_blank = self.ends_in_label.clone()
        self.ends_in_blank[:, 0] = 0
        self.total = self.ends_in_blank

        self._never = log_probs.new_tensor(-torch.inf)
        self._blank = places.new_tensor(blank)
        self._own_places = torch.arange(beam, device=device)
        self._places = _Candidates(torch.cat([self._own_places, places]).repeat(batch, 1), beam)
        self._labels, self._keys = (_Candidates(self._places.all.clone(), beam) for _ in range(2))
        self._by_blank, self._by_label = (
            _Candidates(log_probs.new_full(self._places.all.shape, -torch.inf), beam)
            for _ in range(2)
        )
        # For each (place, label): -inf while that extension is in the beam, and otherwise 0.
        self._barred = log_probs.new_zeros(batch, beam * self.classes)
        self._frames = zip(
            log_probs.unbind(1),
            padding[:, :, None].unbind(1),
            # A frame of padding is a certain blank, which leaves every total as it is.
            log_probs[:, :, blank].masked_fill(padding, 0)[:, :, None].unbind(1),
            torch.arange(frames, device=device).unbind(),
            strict=True,
        )

    def step(
        self, new_labels: Tensor, gains: Tensor, lm_scores: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Read the next frame.

        Args:
            new_labels: (batch, extensions) the label that each extension adds.
            gains: (batch, extensions) what that adds to its score.
            lm_scores: (batch, beam * classes), already counted in `gains`.

        Returns:
            The row (batch * beam,) that each new prefix comes from, and the label (batch, beam)
            that it adds, or the blank.
        """
        scores, padding, blank_score, frame = next(self._frames)
        places, labels, keys = self._places, self._labels, self._keys
        by_blank, by_label, last = self._by_blank, self._by_label, self.histories.last

        # Each prefix in the beam is scored as its parent's extension, along with the new ones.
        has_parent, parent = self.histories.parents(self.total > self._never)
        places.own.copy_(parent)
        torch.cat([last.where(has_parent, self._blank), new_labels], 1, out=labels.all)
        torch.add(labels.all, places.all, alpha=self.classes, out=keys.all)
        repeats = last.gather(1, places.all) == labels.all
        before = self.ends_in_blank.gather(1, places.all).where(
            repeats, self.total.gather(1, places.all)
        )
        last_score = self._never.where(padding, scores.gather(1, last))
        parent_gains = last_score.where(has_parent, self._never)
        if self.bonus:
            parent_gains += self.bonus
        if lm_scores is not None:
            parent_gains += lm_scores.gather(1, keys.own)
        barred = self._barred.scatter_(1, keys.own, -torch.inf).gather(1, keys.new)
        self._barred.scatter_(1, keys.own, 0)
        torch.add(before, torch.cat([parent_gains, barred.add_(gains)], 1), out=by_label.all)

        torch.add(self.total, blank_score, out=by_blank.own)
        by_repeat = last_score.add_(self.ends_in_label)
        by_itself = torch.logaddexp(by_blank.own, by_repeat)
        # A prefix takes its token times from whichever way of reaching it now scores more.
        retimed = by_label.own > by_itself
        torch.where(retimed, parent, self._own_places, out=places.own)
        torch.where(retimed, last, self._blank, out=labels.own)
        totals = torch.cat([torch.logaddexp(by_itself, by_label.own), by_label.new], 1)
        torch.logaddexp(by_label.own, by_repeat, out=by_label.own)

        self.total, best = totals.topk(self.beam)
        self.ends_in_blank = by_blank.all.gather(1, best)
        self.ends_in_label = by_label.all.gather(1, best)
        symbols = labels.all.gather(1, best)
        return self.histories.advance(places.all.gather(1, best), symbols, frame), symbols

    def hypotheses(self, scores: Tensor) -> list[list[Hypothesis]]:
        """The prefixes whose final `scores` (batch, beam) are not `-inf`."""
        rows = (scores > -torch.inf).view(-1).nonzero()[:, 0]
        return self.histories.select(rows, scores.view(-1)[rows]).to_lists(len(scores))
