"""The work of `lfmmi evaluate`. Lightning is imported only if the settings need a Trainer."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfmmi.data.corpus import Corpus, Split
from lfmmi.errors import InputError
from lfmmi.evaluation.comparisons import compare_results, describe
from lfmmi.evaluation.folder import (
    OPTIONAL_FILES,
    REPORT_FILE,
    check_folders,
    clear_folder,
    evaluation_outputs,
    result_dirs,
)
from lfmmi.evaluation.passes.loop import Loop, PlainLoop
from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.evaluation.passes.sweep import make_grid
from lfmmi.evaluation.records import Header, Result
from lfmmi.evaluation.results import write_results
from lfmmi.evaluation.tables import print_table
from lfmmi.files.outputs import Outputs, named_paths
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import write_graphs
from lfmmi.models.checkpoint import System, load_checkpoint, read_checkpoint
from lfmmi.recognizer.searches import Search, make_search, merge_settings
from lfmmi.runs.adapting_loop import AdaptingLoop
from lfmmi.runs.one_process import is_one_cpu_process
from lfmmi.support.progress import progress
from lfmmi.support.settings import as_list, check_choice
from lfmmi.training.config import DataConfig, Settings
from lfmmi.training.preparation import data_for, model_inputs, read_data, with_corpus_files

if TYPE_CHECKING:
    import pytorch_lightning as pl

logger = logging.getLogger(__name__)

MakeLoop = Callable[[System, DataConfig, Sequence[str]], Loop]


@dataclass(frozen=True)
class EvaluateConfig:
    """The settings of `lfmmi evaluate`. `conf/evaluate.yaml` explains them.

    Attributes:
        decode: those that override each checkpoint's own.
        extras: the keys of `OPTIONAL_FILES` that are asked for.
    """

    checkpoints: list[str]
    out_dir: Path
    splits: list[str]
    data: DataConfig
    decode: Settings
    sweep: Settings
    extras: list[str]
    report_audio: bool
    adapt: str | None

    @classmethod
    def parse(cls, settings: Settings) -> EvaluateConfig:
        checkpoints = [str(path) for path in as_list(settings["checkpoint"])]
        splits = [str(name) for name in as_list(settings["splits"])]
        if not checkpoints or not splits or not set(splits) <= {"train", "val", "test"}:
            raise InputError("Give at least one checkpoint, and splits from [train,val,test].")
        if (adapt := settings.get("adapt")) is not None:
            check_choice("adapt", adapt, ["speaker"])
        # Both raise on a bad setting, which should not have to wait for the data.
        merge_settings({}, settings["decode"])
        make_grid(settings["sweep"])
        return cls(
            checkpoints=checkpoints,
            out_dir=Path(settings["out_dir"]),
            splits=splits,
            data=DataConfig.parse(settings),
            decode=settings["decode"],
            sweep=settings["sweep"],
            extras=[name for name in OPTIONAL_FILES if settings.get(name)],
            report_audio=settings.get("report_audio", True),
            adapt=adapt,
        )


def evaluate(settings: Settings) -> None:
    """Evaluate each checkpoint on each data set, and leave the results in `out_dir`."""
    if is_one_cpu_process(settings):
        _evaluate(settings, _plain_loop, is_first_rank=True)
        return
    from lfmmi.runs.ranks import running
    from lfmmi.runs.targets import trainer_arguments
    from lfmmi.runs.trainer import make_trainer

    trainer = make_trainer(trainer_arguments(settings))
    with running(trainer):
        _evaluate(settings, partial(_trainer_loop, trainer), trainer.is_global_zero)


def _plain_loop(system: System, config: DataConfig, splits: Sequence[str]) -> Loop:
    return PlainLoop(system, data_for(system, config, splits))


def _trainer_loop(
    trainer: pl.Trainer, system: System, config: DataConfig, splits: Sequence[str]
) -> Loop:
    from lfmmi.data.datamodule import SpeechDataModule
    from lfmmi.runs.trainer_loop import TrainerLoop
    from lfmmi.training.module import SpeechModule

    data = read_data(SpeechDataModule, config, splits, model_inputs(system))
    return TrainerLoop(trainer, SpeechModule(system), data)


def _evaluate(settings: Settings, make_loop: MakeLoop, is_first_rank: bool) -> None:
    config = EvaluateConfig.parse(settings)
    for path in config.checkpoints[1:]:  # A bad one should not waste the passes before it.
        read_checkpoint(path)
    outputs = evaluation_outputs(named_paths(settings), settings.get("overwrite", False))
    results = []
    for index in range(len(config.checkpoints)):
        results += _evaluate_checkpoint(make_loop, config, index, outputs)
    if is_first_rank:
        rows = write_results(results, config.out_dir, outputs)
        print_table(rows)
        for paragraph in describe(compare_results(results, rows, "best"), rows):
            print(f"\n{paragraph}")
        logger.info("The results are in %s", config.out_dir)
        logger.info("The report is %s", config.out_dir / REPORT_FILE)


def _evaluate_checkpoint(
    make_loop: MakeLoop, config: EvaluateConfig, index: int, outputs: Outputs
) -> list[Result]:
    path = config.checkpoints[index]
    system = load_checkpoint(path)
    splits = [*config.splits, "val"] if config.sweep else config.splits
    loop = make_loop(system, config.data, splits)
    data = loop.data
    names = _split_names(config, data.corpus)
    headers = [Header(None, file, name) for file in config.checkpoints for name in names]
    folders = result_dirs(config.out_dir, headers)[index * len(names) : (index + 1) * len(names)]

    overrides = with_corpus_files(config.decode, data.corpus)
    search = make_search(system, system.network, overrides, lattices="lattices" in config.extras)
    if len(config.checkpoints) > 1:
        config = _applicable(config, system, search, path)
    if "lattices" in config.extras and search.method != "graph":
        raise InputError(f"lattices=true needs graph decoding. {search.describe()}")
    adapting_loop = AdaptingLoop(loop, search) if config.adapt else None
    if loop.rank == 0:
        outputs.add_inputs(named_paths(search.settings()))
        for split in data.corpus.splits().values():
            outputs.add_inputs(split.transcript_files or ())
        check_folders(outputs, config.out_dir, headers, config.extras)
        for folder in folders:
            clear_folder(outputs, folder, config.extras)

    evaluation = Evaluation(loop, search, path, outputs)
    if config.sweep:
        evaluation.sweep(make_grid(config.sweep), folders[0] / "sweep.json")
    evaluation.loop = adapting_loop or loop
    results = []
    for name, folder in zip(names, folders, strict=True):
        if "save_graphs" in config.extras and loop.rank == 0:
            _save_graphs(system, data.corpus.splits()[name], folder, outputs)
        outputs_dir = folder if "save_outputs" in config.extras else None
        lattices_dir = folder if "lattices" in config.extras else None
        result = evaluation.run(name, outputs_dir, lattices_dir, audio=config.report_audio)
        if adapting_loop is not None:
            result.header.settings["adapt"] = config.adapt
            result.header.adapted_speakers = adapting_loop.adapted_speakers
        results.append(result)
    return results


def _split_names(config: EvaluateConfig, corpus: Corpus) -> list[str]:
    if (config.sweep or "val" in config.splits) and corpus.val is None:
        raise InputError("There is no validation data. Set data.val, or data.train.")
    names: list[str] = [name for name in ("train", "val") if name in config.splits]
    if "test" in config.splits:
        if not corpus.tests:
            raise InputError("There is no test set. Set data.test.")
        names += corpus.tests
    return names


def _applicable(
    config: EvaluateConfig, system: System, search: Search[Any], path: str
) -> EvaluateConfig:
    """The settings that suit one of several checkpoints, which may be of different kinds."""
    sweep = {key: values for key, values in config.sweep.items() if key in search.settings()}
    possible = {
        "sweep": bool(sweep),
        "lattices": search.method == "graph",
        "save_outputs": system.model.takes_audio and system.model.scores_classes,
        "save_graphs": system.lang is not None and system.denominator is not None,
    }
    dropped = [name for name in config.extras if not possible[name] and name != "sweep"]
    dropped += [f"sweep.{key}" for key in config.sweep if key not in sweep]
    if dropped:
        logger.warning("%s goes without %s. %s", path, ", ".join(dropped), search.describe())
    return replace(config, sweep=sweep, extras=[name for name in config.extras if possible[name]])


def _save_graphs(system: System, split: Split, folder: Path, outputs: Outputs) -> None:
    """Write OpenFst files. A transcript with an OOV word gets the empty graph."""
    lang = system.lang
    if lang is None or system.denominator is None:
        raise InputError("save_graphs is for chain models that made their own graphs. Drop it.")
    numerators = {}
    with progress("Numerators", len(split), "utterances") as advance:
        for key, text in zip(split.ids, split.texts, strict=True):
            numerators[key] = Graph.empty() if lang.unknown_words(text) else lang.numerator(text)
            advance(1)
    denominator, archive, scp = (folder / name for name in OPTIONAL_FILES["save_graphs"])
    with outputs.writing(denominator, archive, scp):
        system.denominator.write(denominator)
        write_graphs(numerators, archive, scp)
