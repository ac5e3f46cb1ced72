"""Transducer beam search, after Lingvo's, with exact merging.

Every step extends each hypothesis by one symbol: a label, or a blank, which advances the frame. So
after s steps a hypothesis of n labels is at frame s - n, equal labels imply the same frame, and
their scores can be added. A step

1. lists each hypothesis's best beam + 2 extensions, with the endings forced in if asked;
2. sets aside the endings that pass both thresholds, and drops the other endings;
3. merges the extensions that spell the same labels;
4. keeps the best of what remains.

The endings are the end symbol, if the model has one, and the final blank: the last frame's.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lfmmi.decoding.tokens.arrays import Array, without_gradients
from lfmmi.decoding.tokens.checks import Lengths, check_count, check_fusion
from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TokenLm, TransducerScorer
from lfmmi.decoding.tokens.readers import Fusion, Joint
from lfmmi.decoding.tokens.top import topk
from lfmmi.decoding.tokens.transducer_results import Results
from lfmmi.errors import InputError
from lfmmi.support.arrays import Floats, Ints


@without_gradients()
def transducer_beam_search(
    scorer: TransducerScorer,
    encoded: Array,
    lengths: Lengths,
    *,
    beam_size: int = 8,
    n_best: int | None = None,
    blank: int = 0,
    eos: int | None = None,
    max_labels: int | None = None,
    merge: bool = True,
    force_eos_in_top_k: bool = False,
    force_last_chunk_eoc_in_top_k: bool = True,
    combine_eos_and_eoc_strategy: Literal["higher", "lower"] = "higher",
    valid_eos_max_logit_delta: float = 5.0,
    local_eos_threshold: float = -100.0,
    margin: float = 3.0,
    length_normalization: float = 0.0,
    lm: TokenLm | None = None,
    lm_weight: float = 0.3,
    insertion_bonus: float = 0.0,
) -> list[list[Hypothesis]]:
    """Find the likeliest label sequences. No utterance's result depends on the others.

    Args:
        scorer: the predictor and joint network, in evaluation mode.
        encoded: (batch, frames, dims), whose rows `scorer.join` takes.
        lengths: (batch,)
        beam_size: the live hypotheses kept after each step. Finished ones take no place.
        n_best: the most hypotheses to return; by default `beam_size`.
        blank: the blank's column.
        eos: the end symbol's column, if the model has one. It can end a hypothesis at any frame.
        max_labels: a hypothesis of this many labels loses its label extensions, after step 2. The
            default is 10 more than twice the utterance's frames.
        merge: whether to add up extensions with the same labels.
        force_eos_in_top_k: give the end symbol a place in the list, however weak it is.
        force_last_chunk_eoc_in_top_k: the same for the final blank.
        combine_eos_and_eoc_strategy: which score to keep if both endings of a hypothesis pass.
        valid_eos_max_logit_delta: an ending must be less than this below the best extension of
            the same hypothesis.
        local_eos_threshold: an ending's own score must be above this.
        margin: an utterance is done when no live hypothesis is less than this below its best
            finished one.
        length_normalization: alpha. Finished hypotheses of n labels are ranked by
            `score / ((n + 5) / 5) ** alpha`.
        lm: a language model over the same classes, for shallow fusion.
        lm_weight: the weight of its log-probabilities. Both endings get that of the sentence's end.
        insertion_bonus: added for each label, with or without an LM.

    Returns:
        For each utterance, its distinct finished hypotheses, best first. If none finished: the
        best of those that reached the furthest frame, alone, with `finished` False.
    """
    options = _Options(
        beam=beam_size,
        merge=merge,
        force_eos=force_eos_in_top_k,
        force_final_blank=force_last_chunk_eoc_in_top_k,
        strategy=combine_eos_and_eoc_strategy,
        delta=valid_eos_max_logit_delta,
        local_threshold=local_eos_threshold,
        margin=margin,
        bonus=float(insertion_bonus),
    )
    check_count("n_best", n_best, 1, optional=True)
    check_fusion(lm_weight, insertion_bonus)
    if not math.isfinite(length_normalization):
        raise InputError(f"length_normalization is {length_normalization}. Give a finite number.")
    joint = Joint(scorer, encoded, lengths, beam_size, blank, eos, max_labels)
    if not len(encoded):
        return []
    fusion = None
    if lm is not None and lm_weight:
        fusion = Fusion(lm, lm_weight, beam_size, blank, encoded)
    return _Search(joint, fusion, options).run().ranked(n_best or beam_size, length_normalization)


@dataclass(frozen=True)
class _Options:
    beam: int
    merge: bool
    force_eos: bool
    force_final_blank: bool
    strategy: str
    delta: float
    local_threshold: float
    margin: float
    bonus: float

    def __post_init__(self) -> None:
        check_count("beam_size", self.beam, 1)
        if self.strategy not in ("higher", "lower"):
            raise InputError(
                f"combine_eos_and_eoc_strategy is {self.strategy!r}. Use 'higher' or 'lower'."
            )
        for name, value in ("valid_eos_max_logit_delta", self.delta), ("margin", self.margin):
            if not value >= 0:
                raise InputError(f"{name} is {value}. Give 0 or more; inf sets no limit.")
        if math.isnan(self.local_threshold):
            raise InputError("local_eos_threshold is NaN. Give a score; -inf sets no limit.")


class _Search:
    """The live hypotheses of a batch, best first. An empty place scores `-inf`."""

    def __init__(self, joint: Joint, fusion: Fusion | None, options: _Options) -> None:
        self.joint, self.fusion, self.options = joint, fusion, options
        batch = len(joint.lengths)
        self.histories = Histories(batch, options.beam, joint.blank)
        self.scores = np.full((batch, options.beam), -np.inf, joint.dtype)
        self.scores[:, 0] = 0
        self._utterances = np.arange(batch)[:, None]
        self.results = Results(self.histories, batch, joint.dtype)

    def run(self) -> Results:
        # With no frames there is no final blank to take, and the empty hypothesis is certain.
        (silent,) = (self.joint.lengths == 0).nonzero()
        rows = silent * self.options.beam
        ends = np.zeros(len(rows)) if self.fusion is None else self.fusion.ends()[rows]
        self.results.add_finished(rows, ends)
        self.scores[silent] = -np.inf
        step = 0
        while len(rows := np.flatnonzero(self.scores > -np.inf)):
            self._step(rows, step - self.histories.counts)
            step += 1
        return self.results

    def _step(self, rows: Ints, frames: Ints) -> None:
        """Extend the live `rows` (rows,), given the frame of every place (batch * beam,)."""
        beam, utterances = self.options.beam, self._utterances
        self.results.note_live(self.scores, frames.reshape(self.scores.shape))
        live_totals, live_symbols, ended = self._extend(rows, frames[rows])
        self.results.add_finished(rows, ended)
        listed = live_totals.shape[1]
        totals = np.full((self.scores.size, listed), -np.inf, self.scores.dtype)
        symbols = np.full(totals.shape, -1)
        totals[rows], symbols[rows] = live_totals, live_symbols
        if self.options.merge:
            self._merge(totals, symbols)

        totals, symbols = totals.reshape(-1, beam * listed), symbols.reshape(-1, beam * listed)
        # The sort is stable, so ties go to the lower symbol and then to the lower parent.
        best = np.lexsort((symbols, -totals))[:, :beam]
        scores = totals[utterances, best]
        is_hopeful = scores[:, :1] > self.results.best[:, None] - self.options.margin
        self.scores = np.where(is_hopeful, scores, -np.inf)

        sources = (utterances * beam + best // listed).ravel()
        chosen = np.where(
            self.scores > -np.inf, symbols[utterances, best], self.joint.blank
        ).ravel()
        self.histories.advance(sources, chosen, frames[sources])
        for reader in self.joint, self.fusion:
            if reader is not None:
                reader.reorder(sources)
                reader.read(chosen)

    def _extend(self, rows: Ints, frames: Ints) -> tuple[Floats, Ints, Floats]:
        """List the extensions of `rows` (rows,) at `frames` (rows,), and take out the endings.

        Returns:
            The totals and symbols of each list, (rows, beam + 2), with `-inf` for those that do
            not go on; and the score with which each hypothesis ends (rows,), or `-inf`.
        """
        joint, options = self.joint, self.options
        utterances = rows // options.beam
        is_last_frame = frames == joint.lengths[utterances] - 1
        local = self._local_scores(rows, frames, is_last_frame)
        all_totals = self.scores.reshape(-1, 1)[rows] + local
        totals, symbols = topk(all_totals, options.beam + 2)

        endings = [(joint.blank, is_last_frame, options.force_final_blank)]
        if joint.eos is not None:
            endings.append((joint.eos, np.ones_like(is_last_frame), options.force_eos))
        goes_on = np.ones(symbols.shape, np.bool_)
        displaced = np.zeros_like(rows)
        passed = []
        for column, applies, is_forced in endings:
            total = np.where(applies, all_totals[:, column], -np.inf)
            is_ending = (symbols == column) & applies[:, None]
            goes_on &= ~is_ending
            passes = total > totals[:, 0] - options.delta
            passes &= local[:, column] > options.local_threshold
            if is_forced:
                displaced += ~is_ending.any(1) & (total > -np.inf)
            else:
                passes &= is_ending.any(1)
            passed.append(np.where(passes, total, -np.inf))
        # An ending that was forced in takes the place of the worst extension that is no ending.
        order = goes_on.cumsum(1)
        goes_on &= order <= order[:, -1:] - displaced[:, None]
        has_room = self.histories.counts[rows] < joint.max_labels[utterances]
        goes_on &= has_room[:, None] | (symbols == joint.blank)

        ended = np.maximum(passed[0], passed[-1])
        if options.strategy == "lower":
            lower = np.minimum(passed[0], passed[-1])
            ended = np.where(lower > -np.inf, lower, ended)
        return np.where(goes_on, totals, -np.inf), symbols, ended

    def _local_scores(self, rows: Ints, frames: Ints, is_last_frame: NDArray[np.bool_]) -> Floats:
        """(rows, classes) what each symbol adds to a hypothesis."""
        acoustic = self.joint.log_probs(rows, frames)
        if self.fusion is None and not self.options.bonus:
            return acoustic
        if self.fusion is None:
            lm_scores = np.zeros_like(acoustic)
        else:
            lm_scores = self.fusion.scores(acoustic.shape[1])[rows]
        added = lm_scores + self.options.bonus
        end = lm_scores[:, self.joint.blank]
        added[:, self.joint.blank] = np.where(is_last_frame, end, 0)
        if self.joint.eos is not None:
            added[:, self.joint.eos] = end
        return acoustic + added

    def _merge(self, totals: Floats, symbols: Ints) -> None:
        """Merge each hypothesis's blank with its parent's extension by its last label.

        In `totals`, the better of the two gets the sum, and the other `-inf`. Both arguments are
        (batch * beam, listed).
        """
        last, blank = self.histories.last, self.joint.blank
        has_parent, parents = self.histories.parents(self.scores.ravel() > -np.inf)
        is_blank, is_label = symbols == blank, symbols[parents] == last[:, None]
        (rows,) = (has_parent & is_blank.any(1) & is_label.any(1)).nonzero()
        blank_at = rows, is_blank[rows].argmax(1)
        label_at = parents[rows], is_label[rows].argmax(1)
        by_blank, by_label = totals[blank_at], totals[label_at]
        label_wins = (by_label > by_blank) | ((by_label == by_blank) & (last[rows] < blank))
        summed = np.logaddexp(by_blank, by_label)
        totals[blank_at] = np.where(label_wins, -np.inf, summed)
        totals[label_at] = np.where(label_wins, summed, -np.inf)
