"""Averaging checkpoints into the model that is used."""

import logging
import math
from collections.abc import Iterable, Sequence

from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.checkpoint import System, model_weights, read_checkpoint
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath
from lfmmi.models.totals import recompute_batch_statistics, total_objective
from lfmmi.progress import progress
from lfmmi.training.differences import model_changes

logger = logging.getLogger(__name__)


def combine(system: System, others: Sequence[StrPath], batches: Iterable[Batch]) -> list[StrPath]:
    """Average the system's weights with each of `others` that improves the objective on `batches`,
    then recompute its batch statistics from them. Return the checkpoints that were kept.
    """
    model, description = system.model, system.describe()
    subset = list(batches)

    def quality() -> tuple[float, float]:
        value, frames, _ = total_objective(model, subset)
        # An average that loses utterances to NaN would otherwise look better for it.
        return frames, value / frames if frames else -math.inf

    average = {name: weight.clone() for name, weight in model.state_dict().items()}
    best = quality()
    kept: list[StrPath] = []
    with progress("Combining", len(others), "checkpoints") as advance:
        for path in others:
            checkpoint = read_checkpoint(path)
            if changed := model_changes(description, checkpoint["lfmmi"]):
                raise InputError(
                    f"{path}: another model ({'; '.join(changed[:5])}). "
                    "Combine one run's checkpoints."
                )
            share = 1 / (len(kept) + 2)
            weights = model_weights(checkpoint)
            candidate = {name: _mix(old, weights[name], share) for name, old in average.items()}
            model.load_state_dict(candidate)
            if (reached := quality()) > best:
                average, best = candidate, reached
                kept.append(path)
            advance(1)
    model.load_state_dict(average)
    recompute_batch_statistics(model, subset)
    logger.info(
        "Combined %d of %d checkpoints: the objective on the training subset is %.4g a frame.",
        len(kept) + 1,
        len(others) + 1,
        quality()[1],
    )
    return kept


def _mix(old: Tensor, new: Tensor, share: float) -> Tensor:
    return old.lerp(new.to(old), share) if old.is_floating_point() else old
