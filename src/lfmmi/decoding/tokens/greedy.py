"""Searches that take the best symbol at every step."""

import torch
from torch import Tensor

from lfmmi.decoding.tokens.checks import Lengths, check_column, check_maxima, checked_lengths
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import TransducerScorer
from lfmmi.decoding.tokens.readers import Joint


@torch.no_grad()
def ctc_greedy_search(log_probs: Tensor, lengths: Lengths, *, blank: int = 0) -> list[Hypothesis]:
    """Take each frame's best class, then drop repeats and blanks.

    Args:
        log_probs: (batch, frames, classes). Logits give the same tokens, with another score.
        lengths: (batch,)
        blank: the blank's column.

    Returns:
        One hypothesis an utterance, with the score of that single alignment.
    """
    sizes = checked_lengths("log_probs", log_probs, lengths)
    batch, frames, classes = log_probs.shape
    check_column("blank", blank, classes)
    inside = torch.arange(frames, device=sizes.device) < sizes[:, None]
    best, symbols = log_probs.max(2)
    best = best.masked_fill(~inside, 0)
    check_maxima("log_probs", best, torch.arange(batch), normalised=False)
    emitted = inside & (symbols != blank)
    emitted[:, 1:] &= symbols[:, 1:] != symbols[:, :-1]
    times = torch.arange(frames).expand(batch, -1)
    return _collect(symbols, times, emitted, best, finished=[True] * batch)


@torch.inference_mode()
def transducer_greedy_search(
    scorer: TransducerScorer,
    encoded: Tensor,
    lengths: Lengths,
    *,
    blank: int = 0,
    eos: int | None = None,
    max_labels: int | None = None,
) -> list[Hypothesis]:
    """Take the best symbol until the last frame's blank, or the end symbol.

    The arguments are those of `transducer_beam_search`. A label beyond `max_labels` ends its
    hypothesis unfinished.

    Returns:
        One hypothesis an utterance, with the score of that single alignment.
    """
    joint = Joint(scorer, encoded, lengths, 1, blank, eos, max_labels)
    frames, counts = torch.zeros_like(joint.lengths), torch.zeros_like(joint.lengths)
    blanks, zeros = torch.full_like(frames, blank), torch.zeros_like(frames, dtype=joint.dtype)
    cut_short = torch.zeros_like(frames, dtype=torch.bool)
    going = joint.lengths > 0
    steps = [(blanks, frames, zeros)]
    while len(rows := going.nonzero()[:, 0]):
        best, choices = joint.log_probs(rows, frames[rows]).max(1)
        symbols = blanks.index_copy(0, rows, choices)
        is_label = symbols != blank
        if eos is not None:
            going &= symbols != eos
            is_label &= going
        counts += is_label
        cut_short |= counts > joint.max_labels
        labels = symbols.where(is_label & ~cut_short, blank)
        steps.append((labels, frames, zeros.index_copy(0, rows, best).masked_fill(cut_short, 0)))
        joint.read(labels)
        frames = frames + ~is_label
        going &= ~cut_short & (frames < joint.lengths)
    labels, times, scores = (torch.stack(parts, 1) for parts in zip(*steps, strict=True))
    return _collect(labels, times, labels != blank, scores, finished=(~cut_short).tolist())


def _collect(
    symbols: Tensor, frames: Tensor, emitted: Tensor, scores: Tensor, *, finished: list[bool]
) -> list[Hypothesis]:
    """Turn one path an utterance into hypotheses. The tensors are (batch, steps)."""
    totals = scores.cpu().double().sum(1).tolist()
    rows = zip(symbols.cpu(), frames.cpu(), emitted.cpu(), totals, finished, strict=True)
    return [
        Hypothesis(symbol[kept].tolist(), total, frame[kept].tolist(), whole)
        for symbol, frame, kept, total, whole in rows
    ]
