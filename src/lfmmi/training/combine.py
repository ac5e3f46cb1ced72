"""Averaging checkpoints into the model that is used."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress

from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.models.base import Model
from lfmmi.models.checkpoint import System, model_weights, read_checkpoint
from lfmmi.models.totals import recompute_batch_statistics, total_objective
from lfmmi.support.progress import progress
from lfmmi.support.torch_compat import AnyBatchNorm
from lfmmi.support.wording import counted
from lfmmi.training.differences import model_changes

logger = logging.getLogger(__name__)


def combine(system: System, others: Sequence[StrPath], batches: Iterable[Batch]) -> list[StrPath]:
    """`average_weights` with the checkpoints `others`. Return those that were kept."""

    def weights() -> Iterator[dict[str, Tensor]]:
        with progress("Combining", len(others), "checkpoints") as advance:
            for path in others:
                checkpoint = read_checkpoint(path)
                if changed := model_changes(checkpoint["lfmmi"], system):
                    raise InputError(
                        f"{path}: another model ({'; '.join(changed[:5])}). "
                        "Combine one run's checkpoints."
                    )
                yield model_weights(checkpoint)
                advance(1)

    return list(compress(others, average_weights(system.model, weights(), batches)))


def average_weights(
    model: Model, others: Iterable[dict[str, Tensor]], batches: Iterable[Batch]
) -> list[bool]:
    """Average the model's weights with each of `others` that improves the objective on `batches`,
    then recompute its batch statistics from them. Return whether each was kept.
    """
    subset = list(batches)

    def quality() -> tuple[float, float]:
        value, frames, _ = total_objective(model, subset)
        # An average that loses utterances to NaN would otherwise look better for it.
        return frames, value / frames if frames else -math.inf

    average = {name: weight.clone() for name, weight in model.state_dict().items()}
    best = quality()
    kept: list[bool] = []
    for weights in others:
        share = 1 / (sum(kept) + 2)
        candidate = {name: _mix(old, weights[name], share) for name, old in average.items()}
        model.load_state_dict(candidate)
        kept.append((reached := quality()) > best)
        if kept[-1]:
            average, best = candidate, reached
    model.load_state_dict(average)
    recompute_batch_statistics(model, subset)
    if any(kept):
        outcome = f"Combined {sum(kept) + 1} of {len(kept) + 1} checkpoints by averaging"
    elif kept:
        outcome = f"Not averaged, since {counted(len(kept), 'other checkpoint')} brought no gain"
    else:
        outcome = "Not averaged, since there is only one checkpoint"
    logger.info("%s (objective %.4g per frame on a training sample).", outcome, quality()[1])
    if any(isinstance(module, AnyBatchNorm) for module in model.modules()):
        logger.info(
            "The batch statistics were computed again, so figures can differ from the last epoch's."
        )
    return kept


def _mix(old: Tensor, new: Tensor, share: float) -> Tensor:
    return old.lerp(new.to(old), share) if old.is_floating_point() else old
