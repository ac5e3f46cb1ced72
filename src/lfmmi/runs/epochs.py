"""How many epochs a run trains for, and what it says before the first."""

import logging
from typing import Any

import pytorch_lightning as pl

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.runs.resume import Start
from lfmmi.support.wording import counted

logger = logging.getLogger(__name__)

_MIN_EPOCHS, _MAX_EPOCHS = 40, 100
_HOURS = 20  # Of speech, over all epochs. Two cores get through that in a few minutes.


def set_epochs(trainer: pl.Trainer, setting: Any, data: SpeechDataModule, start: Start) -> None:
    """Apply `trainer.max_epochs=auto`, and refuse fewer epochs than the run has had."""
    if setting == "auto" and trainer.max_steps < 0:
        trainer.fit_loop.max_epochs = automatic_epochs(data)
    epochs = -1 if trainer.max_epochs is None else trainer.max_epochs
    if 0 <= epochs < start.epochs:
        raise InputError(
            f"{start.path} has had {counted(start.epochs, 'epoch')}, more than "
            f"trainer.max_epochs={epochs}. Raise that, or choose another run_dir."
        )


def log_plan(trainer: pl.Trainer, data: SpeechDataModule) -> None:
    """Say how much there is to train on, and how to read the line that each epoch will log."""
    assert data.corpus.train is not None
    is_text = data.features.kind == "none"
    noun = "sentence" if is_text else "utterance"
    if data.corpus.train.frame_weights is not None:
        noun = "chunk"
    left_out = len(data.skipped("train")) - len(data.corpus.train.skipped)
    amount = counted(len(data.corpus.train) - left_out, noun)
    if not is_text:
        duration = _duration(data.training_frames * data.features.frame_shift / 3600)
        is_weighted = data.corpus.train.weights is not None
        amount += f" ({duration} in each epoch)" if is_weighted else f" ({duration})"
    held_out = 0 if data.corpus.val is None else len(data.corpus.val)
    logger.info("Data: %s to train on, and %s to validate on.", amount, f"{held_out:,}")
    has_unlabeled = data.corpus.unlabeled is not None
    if has_unlabeled:
        count, duration = len(data.unlabeled_pieces), _duration(data.unlabeled_hours())
        logger.info(
            "Unlabeled: %s (%s) for the model to label.", counted(count, "utterance"), duration
        )
    if trainer.max_steps >= 0:
        logger.info("Training for at most %s.", counted(trainer.max_steps, "update"))
    elif trainer.max_epochs is not None and trainer.max_epochs > 0:
        # With unlabeled audio, the number of batches depends on the labels.
        size = ""
        if not has_unlabeled:
            size = f" of {counted(data.steps_per_epoch(trainer.world_size), 'batch', 'batches')}"
        logger.info("Training for %s%s.", counted(trainer.max_epochs, "epoch"), size)
    if is_text:
        logger.info("log_prob is per token, and should rise. word_ppl is the word perplexity.")
    else:
        logger.info("log_prob is the objective, and should rise. wer is the word error rate.")


def _duration(hours: float) -> str:
    return f"{hours * 60:.1f} minutes" if hours < 2 else f"{hours:,.1f} hours"


def automatic_epochs(data: SpeechDataModule) -> int:
    """More passes over a small corpus of speech, which gives few updates in each."""
    if data.features.kind == "none":
        return _MIN_EPOCHS
    hours = data.training_frames * data.features.frame_shift / 3600
    if data.corpus.unlabeled is not None:
        hours += data.unlabeled_hours() - data.unlabeled_hours(trained_on=True)
    return min(max(round(_HOURS / hours), _MIN_EPOCHS), _MAX_EPOCHS)
