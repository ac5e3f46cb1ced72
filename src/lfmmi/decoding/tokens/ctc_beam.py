"""CTC prefix search.

A prefix keeps two scores: that of its alignments which end in a blank, and that of those which end
in its last label. With y the frame's probabilities, c that label, and total = blank + label:

    blank'        = total * y[blank]
    label'        = label * y[c] + (its parent's extension by c, if the parent is in the beam)
    extension[d]  = (blank if d == c else total) * y[d]

An extension that is already in the beam is counted there, and is no candidate of its own.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.tokens.arrays import Array, as_scores, without_gradients
from lfmmi.decoding.tokens.checks import (
    Lengths,
    check_column,
    check_count,
    check_fusion,
    check_maxima,
    checked_lengths,
)
from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TokenLm
from lfmmi.decoding.tokens.readers import Fusion
from lfmmi.decoding.tokens.top import topk
from lfmmi.support.arrays import Floats, Ints

# Frames are ranked in blocks of about so many scores: enough to spread the calls' cost, and few
# enough to stay in the cache.
_BLOCK_SCORES = 1 << 18


@without_gradients()
def ctc_beam_search(
    log_probs: Array,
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
    scores = as_scores(log_probs[:, : int(sizes.max())])
    is_padding = np.arange(scores.shape[1]) >= sizes[:, None]
    largest = np.where(is_padding, 0, scores.max(2))
    check_maxima("log_probs", largest, np.arange(batch), normalised=True)

    beams = _Beams(scores, is_padding, beam_size, blank, float(insertion_bonus))
    if lm is not None and lm_weight:
        totals = beams.run_fused(Fusion(lm, lm_weight, beam_size, blank, log_probs))
    else:
        totals = beams.run()
    ranked_places = (-totals.reshape(batch, beam_size)).argsort(1, stable=True)[:, :n_best]
    ranked_rows = ranked_places + beam_size * np.arange(batch)[:, None]
    return [
        [
            beams.histories.hypothesis(row, float(totals[row]))
            for row in rows[totals[rows] > -np.inf]
        ]
        for rows in ranked_rows
    ]


class _Plan(NamedTuple):
    """Where a step's candidates lie: all the batch's prefixes, then all its extensions."""

    rows: Ints  # (extensions,) the prefix that each extends.
    candidates: Ints  # (batch, beam + n) those of each utterance.
    utterances: Ints  # (batch, 1)
    never: Floats  # (extensions,) -inf


class _Beams:
    """Each utterance's prefixes, best first, in the rows of `Histories`. Empty rows score `-inf`.

    Args:
        log_probs: (batch, frames, classes).
        is_padding: (batch, frames) true past each length.
    """

    def __init__(
        self, log_probs: Floats, is_padding: NDArray[np.bool_], beam: int, blank: int, bonus: float
    ) -> None:
        self.log_probs, self.is_padding = log_probs, is_padding
        self.beam, self.blank, self.bonus = beam, blank, bonus
        self.batch, _, self.classes = log_probs.shape
        self.histories = Histories(self.batch, beam, blank)
        self._rows = np.arange(self.batch * beam)
        self._utterances = self._rows // beam
        self.total = np.where(self._rows % beam == 0, 0, -np.inf).astype(log_probs.dtype)
        self.ends_in_blank = self.total
        self.ends_in_label = np.full_like(self.total, -np.inf)

        # These three are (frames, ...), for a step to read.
        self._scores = log_probs.swapaxes(0, 1)
        self._row_is_padding = is_padding.T.repeat(beam, 1)
        # A frame of padding is a certain blank, which leaves every total as it is.
        self._blanks = np.where(is_padding, 0, log_probs[:, :, blank]).T.repeat(beam, 1)
        # For each (row, label), whether that extension is itself in the beam.
        self._in_beam = np.zeros(len(self._rows) * self.classes, np.bool_)

    def run(self) -> Floats:
        """Search without an LM, and return the final scores (rows,).

        Only some extensions can enter the beam. Extend the i-th best prefix, counted from 1, by
        the label that r others beat. The same or better prefixes with the same or better labels
        make i * (r + 1) extensions, of which at most i repeat a last label and so score less. If
        i * r exceeds the beam, the rest already fill it.
        """
        count = min(self.beam + 2, self.classes)  # Labels of rank 0 to `beam`, and the blank.
        is_wanted = np.arange(1, self.beam + 1)[:, None] * np.arange(count - 1) <= self.beam
        places, ranks = is_wanted.nonzero()
        plan = self._plan(places)
        block = max(1, _BLOCK_SCORES // (self.batch * self.classes))
        for first in range(0, len(self._scores), block):
            labels, gains = self._ranked_labels(slice(first, first + block), count, ranks)
            for offset in range(len(labels)):
                self._step(first + offset, plan, labels[offset], gains[offset])
        return self.total

    def run_fused(self, fusion: Fusion) -> Floats:
        """As `run`, with an LM, which ranks the labels differently for each prefix."""
        # Of a prefix's best beam + 1 labels, all but its own last one beat the labels after them.
        count = min(self.beam + 1, self.classes)
        plan = self._plan(np.arange(self.beam).repeat(count))
        for frame, scores in enumerate(self._scores):
            lm_scores = fusion.scores(self.classes)
            scores = np.where(self.is_padding[:, frame, None], -np.inf, scores) + self.bonus
            scores[:, self.blank] = -np.inf
            fused = lm_scores.reshape(self.batch, self.beam, -1) + scores[:, None]
            gains, labels = topk(fused.reshape(-1, self.classes), count)
            sources, symbols = self._step(
                frame, plan, labels.ravel(), gains.ravel(), lm_scores.ravel()
            )
            fusion.reorder(sources)
            fusion.read(np.where(self.total > -np.inf, symbols, self.blank))
        return self.total + fusion.ends()

    def _ranked_labels(self, frames: slice, count: int, ranks: Ints) -> tuple[Ints, Floats]:
        """Each utterance's labels of `ranks` (n,), and their gains: both (frames, batch * n).

        Ranks leave the blank out, and lie within the best `count` classes.
        """
        scores = self._scores[frames].copy().reshape(-1, self.classes)
        scores[self.is_padding.T[frames].ravel()] = -np.inf
        gains, labels = topk(scores, count)
        is_past_blank = (labels == self.blank).cumsum(1) > 0
        chosen = np.arange(len(scores))[:, None], ranks + is_past_blank[:, ranks]
        shape = len(scores) // self.batch, self.batch * len(ranks)
        return labels[chosen].reshape(shape), gains[chosen].reshape(shape) + self.bonus

    def _plan(self, places: Ints) -> _Plan:
        """Lay out the same extensions for every utterance: one for each of `places` (n,)."""
        utterances = np.arange(self.batch)[:, None]
        prefixes = utterances * self.beam + np.arange(self.beam)
        extensions = prefixes.size + utterances * len(places) + np.arange(len(places))
        rows = (utterances * self.beam + places).ravel()
        never = np.full(len(rows), -np.inf, self.log_probs.dtype)
        return _Plan(rows, np.concatenate([prefixes, extensions], 1), utterances, never)

    def _step(
        self, frame: int, plan: _Plan, labels: Ints, gains: Floats, lm_scores: Floats | None = None
    ) -> tuple[Ints, Ints]:
        """Read one frame.

        Args:
            labels: (extensions,) the label that each extension adds.
            gains: (extensions,) what that adds to its score.
            lm_scores: (rows * classes,), already counted in `gains`.

        Returns:
            The row that each new prefix comes from, and the label that it adds or else the blank:
            both (rows,).
        """
        last = self.histories.last
        last_score = self._scores[frame][self._utterances, last]
        last_score = np.where(self._row_is_padding[frame], -np.inf, last_score)
        by_blank = self.total + self._blanks[frame]
        by_repeat = self.ends_in_label + last_score
        by_itself = np.logaddexp(by_blank, by_repeat)

        has_parent, parents = self.histories.parents(self.total > -np.inf)
        # A prefix with no parent points to an extension by the blank, which is no candidate.
        keys = np.where(has_parent, parents * self.classes + last, self.blank)
        by_parent = self._before(parents, last) + (last_score + self.bonus)
        if lm_scores is not None:
            by_parent += lm_scores[keys]
        by_parent = np.where(has_parent, by_parent, -np.inf)
        self._in_beam[keys] = True
        extended = self._before(plan.rows, labels) + gains
        extended[self._in_beam[plan.rows * self.classes + labels]] = -np.inf
        self._in_beam[keys] = False

        totals = np.concatenate([np.logaddexp(by_itself, by_parent), extended])
        order = np.argsort(-totals[plan.candidates], axis=1, stable=True)
        best = plan.candidates[plan.utterances, order[:, : self.beam]].reshape(-1)
        self.total = totals[best]
        self.ends_in_blank = np.concatenate([by_blank, plan.never])[best]
        self.ends_in_label = np.concatenate([np.logaddexp(by_repeat, by_parent), extended])[best]
        # A prefix takes its token times from whichever way of reaching it now scores more.
        retimed = by_parent > by_itself
        sources = np.concatenate([np.where(retimed, parents, self._rows), plan.rows])[best]
        symbols = np.concatenate([np.where(retimed, last, self.blank), labels])[best]
        self.histories.advance(sources, symbols, frame)
        return sources, symbols

    def _before(self, rows: Ints, labels: Ints) -> Floats:
        """The score of those alignments of each of `rows` that its new label can follow."""
        repeats = self.histories.last[rows] == labels
        return np.where(repeats, self.ends_in_blank[rows], self.total[rows])
