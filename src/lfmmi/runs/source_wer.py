"""What fine-tuning has changed: the source's WER beside the new model's."""

import logging
from collections.abc import Mapping, Sequence

import pytorch_lightning as pl

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.evaluation.summary import compute_metrics, show
from lfmmi.evaluation.tables import print_cells
from lfmmi.models.checkpoint import load_checkpoint
from lfmmi.recognizer.searches import make_search
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.prepare import set_memory_budget
from lfmmi.runs.trainer_loop import TrainerLoop
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import bind_data, with_corpus_files

logger = logging.getLogger(__name__)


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
    return unlogged_wers(trainer, module, data, names)


def unlogged_wers(
    trainer: pl.Trainer, module: SpeechModule, data: SpeechDataModule, names: Sequence[str]
) -> dict[str, float]:
    """The WERs of those splits that have one. The run's loggers do not hear of them."""
    loggers, search = trainer.loggers, module.search
    evaluation = Evaluation(TrainerLoop(trainer, module, data), search.words_only(), "")
    trainer.loggers = []
    try:
        results = {name: evaluation.run(name, audio=False) for name in names}
    finally:
        trainer.loggers, module.search = loggers, search
    wers = {name: compute_metrics(result)["wer"] for name, result in results.items()}
    return {name: wer for name, wer in wers.items() if wer is not None}


def print_comparison(before: Mapping[str, float], after: Mapping[str, float]) -> None:
    if rows := [[name, show(before[name]), show(after[name])] for name in before if name in after]:
        print()
        print_cells([["data", "source's WER %", "fine-tuned WER %"], *rows])
