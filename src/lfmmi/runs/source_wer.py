"""What fine-tuning has changed: the source's WER beside the new model's."""

import logging
import math
from collections.abc import Mapping, Sequence

import pytorch_lightning as pl

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.evaluation.summary import Metrics, compute_metrics, show
from lfmmi.evaluation.tables import print_cells
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.recognizer.searches import make_search
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.prepare import set_memory_budget
from lfmmi.runs.trainer_loop import TrainerLoop
from lfmmi.support.wording import counted
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import bind_data, with_corpus_files

logger = logging.getLogger(__name__)

_MIN_WORDS = 100  # Fewer are a handful of utterances, however far apart the two WERs are.


def source_wers(
    trainer: pl.Trainer, config: TrainConfig, data: SpeechDataModule, names: Sequence[str]
) -> dict[str, float]:
    """The WERs that `lfmmi evaluate` gives the source, with the run's `decode.*` settings.

    The source may be gone, or may not suit those settings. That costs only the comparison.
    """
    source = str(config.system.finetune_from)
    logger.info("Testing the source, %s, for comparison.", source)
    try:
        system = load_checkpoint(source)
        module = SpeechModule(system)
        overrides = with_corpus_files(config.system.decode, data.corpus)
        module.search = make_search(system, system.network, overrides)
    except InputError as error:
        logger.warning("The source's WER is not shown. %s", error)
        return {}
    set_memory_budget(system, config)
    bind_data(data, system)
    metrics = unlogged_metrics(trainer, module, data, names)
    return {name: found["wer"] for name, found in metrics.items()}


def unlogged_metrics(
    trainer: pl.Trainer, module: SpeechModule, data: SpeechDataModule, names: Sequence[str]
) -> dict[str, Metrics]:
    """The metrics of those splits that have a WER. The run's loggers do not hear of them."""
    loggers, search = trainer.loggers, module.search
    evaluation = Evaluation(TrainerLoop(trainer, module, data), search.words_only(), "")
    trainer.loggers = []
    try:
        results = {name: evaluation.run(name, audio=False) for name in names}
    finally:
        trainer.loggers, module.search = loggers, search
    metrics = {name: compute_metrics(result) for name, result in results.items()}
    return {name: found for name, found in metrics.items() if found["wer"] is not None}


def print_comparison(metrics: Mapping[str, Metrics]) -> None:
    """A row for each set whose metrics have "source_wer" beside "wer" and "words"."""
    rows, notes = [], []
    for name, found in metrics.items():
        if "source_wer" not in found or "wer" not in found:
            continue
        before, after, words = found["source_wer"], found["wer"], found["words"]
        rows.append([name, f"{words:,}", show(before), show(after)])
        if _too_few_words(before, after, words):
            notes.append(
                f"{name}: {counted(words, 'word is', 'words are')} too few to tell which model is "
                "better. Test both on more speech."
            )
    if rows:
        print()
        print_cells([["data", "words", "source's WER %", "fine-tuned WER %"], *rows])
    for note in notes:
        print(note)


def _too_few_words(before: float, after: float, words: int) -> bool:
    """Whether chance could give the two WERs. A count of errors varies by about its square root."""
    old_errors, new_errors = before * words / 100, after * words / 100
    deviation = math.sqrt(old_errors + new_errors)
    return words < _MIN_WORDS or abs(old_errors - new_errors) <= 2 * deviation
