"""A training run: prepare, fit or resume, combine, evaluate."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pytorch_lightning as pl
import yaml
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger

from lfmmi.checkpoint import System, differences, load_checkpoint, read_checkpoint, save_checkpoint
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.load import load_corpus
from lfmmi.errors import InputError
from lfmmi.evaluation.curves import plot_curves
from lfmmi.evaluation.results import print_table, write_results
from lfmmi.files.atomic import atomic_path
from lfmmi.kernels.selfcheck import check_backend
from lfmmi.models.base import AcousticModel
from lfmmi.recognizer.search import Search, decode_config
from lfmmi.settings import configured
from lfmmi.training.chunking import chunked
from lfmmi.training.combine import changes, combine
from lfmmi.training.evaluation import Evaluation
from lfmmi.training.module import SpeechModule
from lfmmi.training.optim import OptimConfig
from lfmmi.training.preparation import Settings, data_module, log_size, new_system
from lfmmi.training.saving import SaveConfig, Saver
from lfmmi.training.trainer import make_trainer

logger = logging.getLogger(__name__)


def train(settings: Settings) -> None:
    """Carry the run in `settings["run_dir"]` to its end, from wherever it stands."""
    run_dir = Path(settings["run_dir"])
    final = run_dir / "final.ckpt"
    optim = configured(OptimConfig, "optim", settings["optim"])
    saver = Saver(run_dir / "checkpoints", configured(SaveConfig, "save", settings["save"]))
    logs = (CSVLogger(run_dir / "logs", "csv"), TensorBoardLogger(run_dir / "logs", "tensorboard"))
    trainer = make_trainer(settings["trainer"], callbacks=(saver,), loggers=logs)
    finished = final.exists()
    if finished:
        _check_same_run(run_dir, settings)
        logger.info("%s is already trained.", run_dir)
    with _log_file(run_dir, trainer.global_rank):
        cache_dir, kind = Path(settings["cache_dir"]), settings["features"]["kind"]
        corpus = load_corpus(settings["data"], cache_dir=cache_dir, feature_kind=kind)
        system = load_checkpoint(final) if finished else new_system(settings, corpus)
        if not finished:
            corpus = chunked(corpus, system, settings, trainer.strategy.root_device)
        data = data_module(system, corpus, settings)
        search = Search(system, decode_config(system, {}))
        if not finished:
            # A fault in the test data should not wait for the end of training.
            data.prepare("train", *(["val"] if corpus.val else []), *corpus.tests)
            _fit(
                trainer,
                SpeechModule(system, data, search, optim, settings["seed"]),
                saver,
                settings,
            )
            if trainer.is_global_zero:
                _finish(trainer, system, data, saver, run_dir)
            trainer.strategy.barrier()
            system.model.load_state_dict(load_checkpoint(final).model.state_dict())
        evaluation = Evaluation(trainer, system, data, str(final))
        results = [evaluation.run(name, search) for name in corpus.tests]
        if trainer.is_global_zero:
            if results:
                print_table(write_results(results, run_dir))
            logger.info("The model is %s", final)


def _fit(trainer: pl.Trainer, module: SpeechModule, saver: Saver, settings: Settings) -> None:
    system, resuming = module.system, saver.last.exists()
    if resuming and (changed := changes(read_checkpoint(saver.last)["lfmmi"], system.describe())):
        raise InputError(
            f"{saver.last} is of another model ({'; '.join(changed[:8])}). Restore those settings "
            "and that data to resume, or choose another run_dir."
        )
    if trainer.is_global_zero:
        with atomic_path(Path(settings["run_dir"], "config.yaml")) as path:
            path.write_text(yaml.safe_dump(dict(settings), sort_keys=False), encoding="utf-8")
        log_size(system, module.data)
        if resuming:
            logger.info("Resuming from %s", saver.last)
    if trainer.strategy.root_device.type == "cuda" and "backend" in system.spec:
        check_backend(system.spec["backend"], trainer.strategy.root_device)
    if settings["compile"]:
        model = system.model
        (model.encoder if isinstance(model, AcousticModel) else model).compile(dynamic=True)
    trainer.fit(module, datamodule=module.data, ckpt_path=saver.last if resuming else None)
    if module.skipped_steps or module.dropped_utterances:
        logger.warning(
            "%d updates were skipped, and %d utterances were left out of at least one.",
            module.skipped_steps,
            len(module.dropped_utterances),
        )


def _finish(
    trainer: pl.Trainer, system: System, data: SpeechDataModule, saver: Saver, run_dir: Path
) -> None:
    tables = (run_dir / "logs" / "csv").glob("version_*/metrics.csv")
    plot_curves(sorted(tables, key=lambda path: path.stat().st_mtime), run_dir / "curves.png")
    system.model.to(trainer.strategy.root_device)
    earlier = saver.epochs()[-2::-1]  # The latest is the model itself.
    combine(system, earlier, data.train_subset_dataloader(rank=0, world_size=1))
    save_checkpoint(system, run_dir / "final.ckpt")


def _check_same_run(run_dir: Path, settings: Settings) -> None:
    try:
        stored = yaml.safe_load((run_dir / "config.yaml").read_text(encoding="utf-8"))
    except (OSError, ValueError, yaml.YAMLError):
        stored = None
    changed = differences(stored, settings) if stored else ["its config.yaml cannot be read"]
    if changed:
        raise InputError(
            f"{run_dir} holds a finished run with other settings ({'; '.join(changed[:8])}). "
            "Choose another run_dir, or use `lfmmi evaluate` on its final.ckpt."
        )


@contextmanager
def _log_file(run_dir: Path, rank: int) -> Iterator[None]:
    """Copy the package's messages to a file, with the details that the console leaves out."""
    try:
        (run_dir / "logs").mkdir(parents=True, exist_ok=True)
        name = f"train.rank{rank}.log" if rank else "train.log"
        handler = logging.FileHandler(run_dir / "logs" / name, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"{run_dir}: cannot be written ({error.strerror}). Choose another run_dir."
        ) from None
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.getLogger("lfmmi").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("lfmmi").removeHandler(handler)
        handler.close()
