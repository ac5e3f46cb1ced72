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

import torch
from torch import Tensor
from torch.nn import functional

from lfmmi.decoding.tokens.checks import Lengths, check_count
from lfmmi.decoding.tokens.histories import Histories
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TokenLm, TransducerScorer
from lfmmi.decoding.tokens.readers import Fusion, Joint, check_fusion
from lfmmi.decoding.tokens.top import stable_topk
from lfmmi.decoding.tokens.transducer_results import Results
from lfmmi.errors import InputError


@torch.inference_mode()
def transducer_beam_search(
    scorer: TransducerScorer,
    encoded: Tensor,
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
        bonus=insertion_bonus,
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
        fusion = Fusion(lm, lm_weight, (len(encoded), beam_size), blank, encoded.device)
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
        batch, device = len(joint.lengths), joint.lengths.device
        self.histories = Histories(batch, options.beam, joint.blank, device)
        self.scores = torch.full(
            (batch, options.beam), -torch.inf, dtype=joint.dtype, device=device
        )
        self.scores[:, 0] = 0
        self._first_rows = options.beam * torch.arange(batch, device=device)[:, None]
        self.results = Results(self.histories, joint.dtype)

    def run(self) -> Results:
        # With no frames there is no final blank to take, and the empty hypothesis is certain.
        silent = self.joint.lengths[:, None] == 0
        ended = (
            self.scores if self.fusion is None else self.scores + self.fusion.ends(self.joint.dtype)
        )
        self.results.add_finished(ended.where(silent, -torch.inf))
        self.scores.masked_fill_(silent, -torch.inf)
        step = 0
        while len(rows := (self.scores > -torch.inf).view(-1).nonzero()[:, 0]):
            self._step(rows, step - self.histories.counts.view_as(self.scores))
            step += 1
        return self.results

    def _step(self, rows: Tensor, frames: Tensor) -> None:
        """Extend the live `rows` (rows,), given every place's frame (batch, beam)."""
        self.results.note_live(self.scores, frames)
        totals, symbols, ended = self._extend(rows, frames.view(-1)[rows])
        self.results.add_finished(self._spread(ended, rows, -torch.inf))
        totals, symbols = self._spread(totals, rows, -torch.inf), self._spread(symbols, rows, -1)
        if self.options.merge:
            totals = self._merge(totals, symbols)

        # Two stable sorts, so that ties go to the lower symbol and then to the lower parent.
        by_symbol = symbols.flatten(1).argsort(dim=1, stable=True)
        ranked, order = (
            totals.flatten(1).gather(1, by_symbol).sort(dim=1, descending=True, stable=True)
        )
        best = by_symbol.gather(1, order[:, : self.options.beam])
        scores = ranked[:, : self.options.beam]
        hopeful = scores[:, :1] > self.results.best[:, None] - self.options.margin
        self.scores = scores.where(hopeful, -torch.inf).contiguous()

        sources = (best // totals.shape[2] + self._first_rows).view(-1)
        chosen = (
            symbols.flatten(1).gather(1, best).where(self.scores > -torch.inf, self.joint.blank)
        )
        self.histories.advance(sources, chosen.view(-1), frames.view(-1)[sources].int())
        for reader in self.joint, self.fusion:
            if reader is not None:
                reader.reorder(sources)
                reader.read(chosen.view(-1))

    def _extend(self, rows: Tensor, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """List the extensions of `rows` (rows,) at `frames` (rows,), and take out the endings.

        Returns:
            The totals and symbols of each list, (rows, beam + 2), with `-inf` for those that do
            not go on; and the score with which each hypothesis ends (rows,), or `-inf`.
        """
        joint, options = self.joint, self.options
        utterances = rows // options.beam
        last_frame = frames == joint.lengths[utterances] - 1
        local = self._local_scores(rows, frames, last_frame)
        all_totals = self.scores.view(-1, 1)[rows] + local
        totals, symbols = stable_topk(all_totals, options.beam + 2)

        endings = [(joint.blank, last_frame, options.force_final_blank)]
        if joint.eos is not None:
            endings.append((joint.eos, torch.ones_like(last_frame), options.force_eos))
        goes_on = torch.ones_like(symbols, dtype=torch.bool)
        displaced = torch.zeros_like(rows)
        passed = []
        for column, applies, forced in endings:
            total = all_totals[:, column].where(applies, -torch.inf)
            is_ending = (symbols == column) & applies[:, None]
            goes_on &= ~is_ending
            passes = (total > totals[:, 0] - options.delta) & (
                local[:, column] > options.local_threshold
            )
            if forced:
                displaced += ~is_ending.any(1) & (total > -torch.inf)
            else:
                passes &= is_ending.any(1)
            passed.append(total.where(passes, -torch.inf))
        # An ending that was forced in takes the place of the worst extension that is no ending.
        order = goes_on.cumsum(1)
        goes_on &= order <= order[:, -1:] - displaced[:, None]
        has_room = self.histories.counts[rows] < joint.max_labels[utterances]
        goes_on &= has_room[:, None] | (symbols == joint.blank)

        lower, ended = torch.stack(passed).aminmax(dim=0)
        if options.strategy == "lower":
            ended = lower.where(lower > -torch.inf, ended)
        return totals.where(goes_on, -torch.inf), symbols, ended

    def _local_scores(self, rows: Tensor, frames: Tensor, last_frame: Tensor) -> Tensor:
        """(rows, classes) what each symbol adds to a hypothesis."""
        acoustic = self.joint.log_probs(rows, frames)
        if self.fusion is None and not self.options.bonus:
            return acoustic
        if self.fusion is None:
            lm_scores = torch.zeros_like(acoustic)
        else:
            lm_scores = self.fusion.scores(acoustic.shape[1], acoustic.dtype).flatten(0, 1)[rows]
        added = lm_scores + self.options.bonus
        end = lm_scores[:, self.joint.blank]
        added[:, self.joint.blank] = end.where(last_frame, 0)
        if self.joint.eos is not None:
            added[:, self.joint.eos] = end
        return acoustic + added

    def _merge(self, totals: Tensor, symbols: Tensor) -> Tensor:
        """Merge each hypothesis's blank with its parent's extension by its last label.

        The better of the two gets the sum, and the other `-inf`. All are (batch, beam, listed).
        """
        _, beam, listed = totals.shape
        last = self.histories.last.view_as(self.scores)
        has_parent, parent = self.histories.parents(self.scores.view(-1) > -torch.inf)
        has_parent, parent = has_parent.view_as(last), parent.view_as(last) % beam
        has_blank, blank_at = (symbols == self.joint.blank).max(2)
        parents_symbols = symbols.gather(1, parent[:, :, None].expand_as(symbols))
        has_label, label_at = (parents_symbols == last[:, :, None]).max(2)
        # Hypotheses with nothing to merge point to a spare column.
        both = has_parent & has_blank & has_label
        flat = functional.pad(totals.flatten(1), (0, 1), value=-torch.inf)
        own = torch.arange(beam, device=totals.device)
        blank_at = (own * listed + blank_at).where(both, beam * listed)
        label_at = (parent * listed + label_at).where(both, beam * listed)
        by_blank, by_label = flat.gather(1, blank_at), flat.gather(1, label_at)
        label_wins = (by_label > by_blank) | ((by_label == by_blank) & (last < self.joint.blank))
        summed = torch.logaddexp(by_blank, by_label)
        flat.scatter_(1, blank_at, summed.masked_fill(label_wins, -torch.inf))
        flat.scatter_(1, label_at, summed.where(label_wins, -torch.inf))
        return flat[:, :-1].view_as(totals)

    def _spread(self, values: Tensor, rows: Tensor, fill: float) -> Tensor:
        """(rows, ...) to (batch, beam, ...)."""
        spread = values.new_full((self.scores.numel(), *values.shape[1:]), fill)
        return spread.index_copy_(0, rows, values).unflatten(0, self.scores.shape)
