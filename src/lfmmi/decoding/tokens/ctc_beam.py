"""CTC prefix search.

A prefix keeps two scores: that of its alignments which end in a blank, and that of those which end
in its last label. With y the frame's probabilities, c that label, and total = blank + label:

    blank'        = total * y[blank]
    label'        = label * y[c] + (its parent's extension by c, if the parent is in the beam)
    extension[d]  = (blank if d == c else total) * y[d]

An extension that is already in the beam is counted there, and is no candidate of its own.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lfmmi.decoding.tokens.arrays import Array, as_array, fastest_library
from lfmmi.decoding.tokens.checks import (
    Lengths,
    check_column,
    check_count,
    check_maxima,
    checked_lengths,
)
from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TokenLm
from lfmmi.decoding.tokens.readers import Fusion, check_fusion
from lfmmi.decoding.tokens.top import wide_topk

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
    check_maxima("log_probs", largest, torch.arange(batch), normalised=True)

    beams = _Beams(log_probs, padding, beam_size, blank, insertion_bonus)
    if lm is not None and lm_weight:
        scores = beams.run_fused(Fusion(lm, lm_weight, (batch, beam_size), blank, sizes.device))
    else:
        scores = beams.run()
    scores, places = scores.sort(dim=1, descending=True, stable=True)
    utterances, ranks = (scores[:, :n_best] > -torch.inf).nonzero(as_tuple=True)
    rows = utterances * beam_size + places[utterances, ranks]
    return beams.histories.select(rows, scores[utterances, ranks]).to_lists(batch)


class _Plan(NamedTuple):
    """Where a step's candidates lie: all the batch's prefixes, then all its extensions."""

    rows: Array  # (extensions,) the prefix that each extends.
    candidates: Array  # (batch, beam + n) those of each utterance.
    utterances: Array  # (batch, 1)
    never: Array  # (extensions,) -inf


class _Beams:
    """Each utterance's prefixes, best first, in the rows of `Histories`. Empty rows score `-inf`.

    Args:
        log_probs: (batch, frames, classes).
        padding: (batch, frames) true past each length.
    """

    def __init__(
        self, log_probs: Tensor, padding: Tensor, beam: int, blank: int, bonus: float
    ) -> None:
        self.log_probs, self.padding = log_probs, padding
        self.beam, self.blank, self.bonus = beam, blank, bonus
        self.batch, _, self.classes = log_probs.shape
        self.device = log_probs.device
        self.xp = xp = fastest_library(self.device)
        self.histories = Histories(self.batch, beam, blank, self.device, xp)
        rows = torch.arange(self.batch * beam, device=self.device)
        self.total = as_array(xp, (rows % beam == 0).to(log_probs.dtype).log())
        self.ends_in_blank = self.total
        self.ends_in_label = xp.full_like(self.total, -xp.inf)

        self._rows, self._utterances = as_array(xp, rows), as_array(xp, rows // beam)
        self._scores = as_array(xp, log_probs.transpose(0, 1))
        self._paddings = as_array(xp, padding.T.repeat_interleave(beam, dim=1))
        # A frame of padding is a certain blank, which leaves every total as it is.
        blanks = log_probs[:, :, blank].masked_fill(padding, 0)
        self._blanks = as_array(xp, blanks.T.repeat_interleave(beam, dim=1))
        # For each (row, label), whether that extension is itself in the beam.
        self._in_beam = as_array(xp, padding.new_zeros(len(rows) * self.classes))

    def run(self) -> Tensor:
        """Search without an LM, and return the final scores (batch, beam).

        Only some extensions can enter the beam. Extend the i-th best prefix, counted from 1, by
        the label that r others beat. The same or better prefixes with the same or better labels
        make i * (r + 1) extensions, of which at most i repeat a last label and so score less. If
        i * r exceeds the beam, the rest already fill it.
        """
        count = min(self.beam + 2, self.classes)  # Labels of rank 0 to `beam`, and the blank.
        wanted = torch.arange(1, self.beam + 1)[:, None] * torch.arange(count - 1) <= self.beam
        places, ranks = wanted.to(self.device).nonzero(as_tuple=True)
        plan = self._plan(places)
        for first in range(0, self.log_probs.shape[1], _BLOCK):
            block = slice(first, first + _BLOCK)
            gains, labels = wide_topk(self.log_probs[:, block], count)
            gains = gains.masked_fill(self.padding[:, block, None], -torch.inf) + self.bonus
            past_blank = (labels == self.blank).cumsum(2).clamp_(max=1)
            columns = ranks + past_blank.gather(2, ranks.expand(*labels.shape[:2], -1))
            labels, gains = (
                as_array(self.xp, part.gather(2, columns).transpose(0, 1).flatten(1))
                for part in (labels, gains)
            )
            for offset in range(len(labels)):
                self._step(first + offset, plan, labels[offset], gains[offset])
        return self._totals()

    def run_fused(self, fusion: Fusion) -> Tensor:
        """As `run`, with an LM, which ranks the labels differently for each prefix."""
        # Of a prefix's best beam + 1 labels, all but its own last one beat the labels after them.
        count = min(self.beam + 1, self.classes)
        plan = self._plan(torch.arange(self.beam, device=self.device).repeat_interleave(count))
        for frame, scores in enumerate(self.log_probs.unbind(1)):
            lm_scores = fusion.scores(self.classes, scores.dtype)
            scores = scores.masked_fill(self.padding[:, frame, None], -torch.inf) + self.bonus
            scores[:, self.blank] = -torch.inf
            gains, labels = wide_topk(lm_scores + scores[:, None], count)
            arrays = (as_array(self.xp, part.flatten()) for part in (labels, gains, lm_scores))
            sources, symbols = self._step(frame, plan, *arrays)
            symbols = self.xp.where(self.total > -torch.inf, symbols, self.blank)
            fusion.reorder(torch.as_tensor(sources, device=self.device))
            fusion.read(torch.as_tensor(symbols, device=self.device))
        return self._totals() + fusion.ends(self.log_probs.dtype)

    def _totals(self) -> Tensor:
        return torch.as_tensor(self.total, device=self.device).view(self.batch, self.beam)

    def _plan(self, places: Tensor) -> _Plan:
        """Lay out the same extensions for every utterance: one for each of `places` (n,)."""
        utterances = torch.arange(self.batch, device=self.device)[:, None]
        own = utterances * self.beam + torch.arange(self.beam, device=self.device)
        new = own.numel() + utterances * len(places) + torch.arange(len(places), device=self.device)
        rows = (utterances * self.beam + places).flatten()
        never = self.log_probs.new_full(rows.shape, -torch.inf)
        parts = rows, torch.cat([own, new], 1), utterances, never
        return _Plan(*(as_array(self.xp, part) for part in parts))

    def _step(
        self, frame: int, plan: _Plan, labels: Array, gains: Array, lm_scores: Array | None = None
    ) -> tuple[Array, Array]:
        """Read one frame.

        Args:
            labels: (extensions,) the label that each extension adds.
            gains: (extensions,) what that adds to its score.
            lm_scores: (rows * classes,), already counted in `gains`.

        Returns:
            The row that each new prefix comes from, and the label that it adds or else the blank:
            both (rows,).
        """
        xp, last = self.xp, self.histories.last
        last_score = self._scores[frame][self._utterances, last]
        last_score = xp.where(self._paddings[frame], -xp.inf, last_score)
        by_blank = self.total + self._blanks[frame]
        by_repeat = self.ends_in_label + last_score
        by_itself = xp.logaddexp(by_blank, by_repeat)

        has_parent, parents = self.histories.parents(self.total > -xp.inf)
        # A prefix with no parent points to an extension by the blank, which is no candidate.
        keys = xp.where(has_parent, parents * self.classes + last, self.blank)
        by_parent = self._before(parents, last) + (last_score + self.bonus)
        if lm_scores is not None:
            by_parent += lm_scores[keys]
        by_parent = xp.where(has_parent, by_parent, -xp.inf)
        self._in_beam[keys] = True
        extended = self._before(plan.rows, labels) + gains
        extended[self._in_beam[plan.rows * self.classes + labels]] = -xp.inf
        self._in_beam[keys] = False

        totals = xp.concatenate([xp.logaddexp(by_itself, by_parent), extended])
        order = xp.argsort(-totals[plan.candidates], axis=1, stable=True)
        best = plan.candidates[plan.utterances, order[:, : self.beam]].reshape(-1)
        self.total = totals[best]
        self.ends_in_blank = xp.concatenate([by_blank, plan.never])[best]
        self.ends_in_label = xp.concatenate([xp.logaddexp(by_repeat, by_parent), extended])[best]
        # A prefix takes its token times from whichever way of reaching it now scores more.
        retimed = by_parent > by_itself
        sources = xp.concatenate([xp.where(retimed, parents, self._rows), plan.rows])[best]
        symbols = xp.concatenate([xp.where(retimed, last, self.blank), labels])[best]
        self.histories.advance(sources, symbols, frame)
        return sources, symbols

    def _before(self, rows: Array, labels: Array) -> Array:
        """The score of those alignments of each of `rows` that its new label can follow."""
        repeats = self.histories.last[rows] == labels
        return self.xp.where(repeats, self.ends_in_blank[rows], self.total[rows])
