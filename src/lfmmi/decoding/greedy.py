"""Searches that take the best symbol at every step."""

import torch
from torch import Tensor

from lfmmi.decoding.checks import Lengths, check_column, check_scores, checked_lengths
from lfmmi.decoding.hypothesis import Hypothesis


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
    check_scores("log_probs", best, torch.arange(batch), normalised=False)
    emitted = inside & (symbols != blank)
    emitted[:, 1:] &= symbols[:, 1:] != symbols[:, :-1]
    return _collect(symbols, torch.arange(frames).expand(batch, -1), emitted, best)


def _collect(symbols: Tensor, frames: Tensor, emitted: Tensor, scores: Tensor) -> list[Hypothesis]:
    """Turn one path an utterance into hypotheses. All arguments are (batch, steps)."""
    totals = scores.cpu().double().sum(1).tolist()
    rows = zip(symbols.cpu(), frames.cpu(), emitted.cpu(), totals, strict=True)
    return [
        Hypothesis(symbol[kept].tolist(), total, frame[kept].tolist())
        for symbol, frame, kept, total in rows
    ]
