"""CTC prefix search.

A prefix keeps two scores: that of its alignments which end in a blank, and that of those which end
in its last label. With y the frame's probabilities, c that label, and total = blank + label:

    blank'        = total * y[blank]
    label'        = label * y[c] + (its parent's extension by c, if the parent is in the beam)
    extension[d]  = (blank if d == c else total) * y[d]

An extension that is already in the beam is counted there, and is no candidate of its own.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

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

# Frames whose best labels are found together: enough to spread the cost, and few enough to cache.
_BLOCK = 32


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

    beams = _Beams(log_probs, padding, beam_size, blank, insertion_bonus)
    if lm is not None and lm_weight:
        fusion = Fusion(lm, lm_weight, (batch, beam_size), blank, log_probs.device)
        return beams.results(beams.run_fused(fusion), n_best)
    return beams.results(beams.run(), n_best)


class _Extensions(NamedTuple):
    """The extensions worth scoring at one frame. All are (batch, extensions)."""

    places: Tensor  # The prefix's place in the beam.
    labels: Tensor
    gains: Tensor  # What the label adds to the prefix's score.


class _Beams:
    """Each utterance's prefixes, best first. An empty place scores `-inf`."""

    def __init__(
        self, log_probs: Tensor, padding: Tensor, beam: int, blank: int, bonus: float
    ) -> None:
        batch, frames, self.classes = log_probs.shape
        device = log_probs.device
        self.log_probs, self.padding = log_probs, padding
        self.beam, self.blank, self.bonus = beam, blank, bonus
        self.histories = Histories(batch, beam, blank, device)
        self.ends_in_label = log_probs.new_full((batch, beam), -torch.inf)
        self.ends_in_blank = self.ends_in_label.clone()
        self.ends_in_blank[:, 0] = 0
        self.total = self.ends_in_blank

        self._places = torch.arange(beam, device=device).repeat(batch, 1)
        # The latest frame at which each (place, label) extension was found to be in the beam.
        self._merged_at = torch.full(
            (batch, beam * self.classes), -1, dtype=torch.int32, device=device
        )
        # A frame of padding is a certain blank, which leaves every total as it is.
        self._blanks = log_probs[:, :, blank].masked_fill(padding, 0).unsqueeze(2).unbind(1)
        self._paddings = padding.unsqueeze(2).unbind(1)
        self._frames = log_probs.unbind(1)
        self._times = (
            torch.arange(frames, dtype=torch.int32, device=device)
            .view(-1, 1, 1)
            .expand(-1, batch, beam)
            .unbind()
        )

    def run(self) -> Tensor:
        """Search every frame, and return the final scores (batch, beam)."""
        for frame, extensions in enumerate(self._acoustic_extensions()):
            self._step(frame, extensions, None)
        return self.total

    def run_fused(self, fusion: Fusion) -> Tensor:
        """As `run`, with a language model."""
        dtype = self.total.dtype
        # Of a prefix's best beam + 1 labels, all but its own last one beat the labels after them.
        count = min(self.beam + 1, self.classes)
        places = self._places.repeat_interleave(count, dim=1)
        for frame, scores in enumerate(self._frames):
            lm_scores = fusion.scores(self.classes, dtype)
            scores = scores.masked_fill(self._paddings[frame], -torch.inf) + self.bonus
            scores[:, self.blank] = -torch.inf
            gains, labels = wide_topk(lm_scores + scores.unsqueeze(1), count)
            extensions = _Extensions(places, labels.flatten(1), gains.flatten(1))
            rows, symbols = self._step(frame, extensions, lm_scores.flatten(1))
            fusion.reorder(rows)
            fusion.read(symbols.where(self.total > -torch.inf, self.blank).view(-1))
        return self.total + fusion.ends(dtype)

    def _acoustic_extensions(self) -> Iterator[_Extensions]:
        """Yield, for each frame, the only extensions that can enter the beam without an LM.

        Extend the i-th best prefix, counted from 1, by the label that r others beat. The same or
        better prefixes with the same or better labels make i * (r + 1) extensions, of which at
        most i repeat a last label and so score less. If i * r exceeds the beam, the rest fill it.
        """
        device = self.total.device
        count = min(self.beam + 2, self.classes)
        ranks = torch.arange(count - 1, device=device)
        wanted = (self._places[0, :, None] + 1) * ranks <= self.beam
        place, rank = wanted.nonzero(as_tuple=True)
        places = place.repeat(len(self.total), 1)
        for first in range(0, len(self._frames), _BLOCK):
            block = slice(first, first + _BLOCK)
            gains, labels = wide_topk(self.log_probs[:, block].transpose(0, 1), count)
            past_blank = (labels == self.blank).cumsum(2).clamp_(max=1)
            columns = (ranks + past_blank[:, :, :-1]).gather(2, rank.expand(*gains.shape[:2], -1))
            gains = gains.masked_fill(self.padding.T[block, :, None], -torch.inf) + self.bonus
            for label, gain in zip(
                labels.gather(2, columns), gains.gather(2, columns), strict=True
            ):
                yield _Extensions(places, label, gain)

    def _step(
        self, frame: int, extensions: _Extensions, lm_scores: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Read one frame. `lm_scores` is (batch, beam * classes).

        Returns:
            The row (batch * beam,) that each new prefix comes from, and the label (batch, beam)
            that it adds, or the blank.
        """
        last = self.histories.last
        last_score = (
            self._frames[frame].gather(1, last).masked_fill_(self._paddings[frame], -torch.inf)
        )
        by_blank = self.total + self._blanks[frame]
        by_repeat = self.ends_in_label + last_score

        has_parent, parent = self.histories.parents(self.total > -torch.inf)
        key = last.add(parent, alpha=self.classes)
        by_parent = self._before(parent, last) + last_score
        if self.bonus:
            by_parent += self.bonus
        if lm_scores is not None:
            by_parent += lm_scores.gather(1, key)
        by_parent = by_parent.where(has_parent, -torch.inf)
        self._merged_at.scatter_(1, key.where(has_parent, self.blank), frame)

        places, labels, gains = extensions
        extended = self._before(places, labels) + gains
        merged = self._merged_at.gather(1, labels.add(places, alpha=self.classes)) == frame
        extended.masked_fill_(merged, -torch.inf)

        # A prefix takes its token times from whichever way of reaching it now scores more.
        by_itself = torch.logaddexp(by_blank, by_repeat)
        retimed = by_parent > by_itself
        totals = torch.cat([torch.logaddexp(by_itself, by_parent), extended], 1)
        self.total, best = totals.topk(self.beam)
        sources = torch.cat([parent.where(retimed, self._places), places], 1).gather(1, best)
        symbols = torch.cat([last.where(retimed, self.blank), labels], 1).gather(1, best)
        self.ends_in_label = torch.cat([torch.logaddexp(by_repeat, by_parent), extended], 1).gather(
            1, best
        )
        self.ends_in_blank = functional.pad(
            by_blank, (0, labels.shape[1]), value=-torch.inf
        ).gather(1, best)
        return self.histories.advance(sources, symbols, self._times[frame]), symbols

    def _before(self, places: Tensor, labels: Tensor) -> Tensor:
        """The score of the alignments of each prefix that a new label can follow: (batch, n)."""
        repeats = self.histories.last.gather(1, places) == labels
        return torch.where(
            repeats, self.ends_in_blank.gather(1, places), self.total.gather(1, places)
        )

    def results(self, scores: Tensor, n_best: int | None) -> list[list[Hypothesis]]:
        """Rank the beams by `scores` (batch, beam)."""
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        scores, order = scores[:, :n_best], order[:, :n_best]
        utterances, ranks = (scores > -torch.inf).nonzero(as_tuple=True)
        rows = utterances * self.beam + order[utterances, ranks]
        return self.histories.select(rows, scores[utterances, ranks]).to_lists(len(scores))
