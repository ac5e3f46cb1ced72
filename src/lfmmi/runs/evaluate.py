"""The work of `lfmmi evaluate`, apart from the command so that its `--help` loads no torch."""

import logging
from pathlib import Path

import pytorch_lightning as pl

from lfmmi.data.corpus import Split
from lfmmi.errors import InputError
from lfmmi.evaluation.comparisons import compare_results, describe
from lfmmi.evaluation.folder import (
    OPTIONAL_FILES,
    check_folders,
    clear_folder,
    evaluation_outputs,
    result_dirs,
)
from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.evaluation.passes.sweep import make_grid
from lfmmi.evaluation.records import Header
from lfmmi.evaluation.results import write_results
from lfmmi.evaluation.tables import print_table
from lfmmi.files.outputs import Outputs, named_paths
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import write_graphs
from lfmmi.models.checkpoint import System, load_checkpoint, read_checkpoint
from lfmmi.recognizer.searches import Search, make_search
from lfmmi.runs.ranks import running
from lfmmi.support.progress import progress
from lfmmi.support.settings import as_list
from lfmmi.training.config import DataConfig, Settings
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import data_for, with_corpus_files

logger = logging.getLogger(__name__)


def evaluate(trainer: pl.Trainer, settings: Settings) -> None:
    """Evaluate each checkpoint on each data set, and leave the results in `out_dir`."""
    with running(trainer):
        _evaluate(trainer, settings)


def _evaluate(trainer: pl.Trainer, settings: Settings) -> None:
    out_dir = Path(settings["out_dir"])
    paths = [str(path) for path in as_list(settings["checkpoint"])]
    splits = as_list(settings["splits"])
    if not paths or not splits or not set(map(str, splits)) <= {"train", "val", "test"}:
        raise InputError("Give at least one checkpoint, and splits from [train,val,test].")
    grid = make_grid(settings["sweep"])
    for path in paths[1:]:  # A fault in one should not cost the passes of those before it.
        read_checkpoint(path)
    config, results = DataConfig.parse(settings), []
    outputs = evaluation_outputs(named_paths(settings), settings["overwrite"])
    for index, path in enumerate(paths):
        system = load_checkpoint(path)
        data = data_for(system, config, [*splits, *(["val"] if grid else [])])
        corpus = data.corpus
        names = [name for name in ("train", "val") if name in splits]
        names += corpus.tests if "test" in splits else []
        if "test" in splits and not corpus.tests:
            raise InputError("There is no test set. Set data.test.")
        if (grid or "val" in splits) and corpus.val is None:
            raise InputError("There is no validation data. Set data.val, or data.train.")
        headers = [Header(None, checkpoint, name) for checkpoint in paths for name in names]
        folders = result_dirs(out_dir, headers)[index * len(names) :]
        module = SpeechModule(system)
        evaluation = Evaluation(trainer, module, data, path, outputs)
        overrides = with_corpus_files(settings["decode"], corpus)
        module.search = make_search(
            system, system.network, overrides, lattices=settings["lattices"]
        )
        own = _applicable(settings, module.search, path) if len(paths) > 1 else settings
        if own["lattices"] and module.search.method != "graph":
            raise InputError(f"lattices=true needs graph decoding. {module.search.describe()}")
        if trainer.is_global_zero:
            options = [option for option in OPTIONAL_FILES if own[option]]
            outputs.add_inputs(named_paths(module.search.settings()))
            check_folders(outputs, out_dir, headers, options)
            for folder in folders[: len(names)]:
                clear_folder(outputs, folder, options)
        if own["sweep"]:
            evaluation.sweep(make_grid(own["sweep"]), folders[0] / "sweep.json")
        for name, folder in zip(names, folders, strict=False):
            if own["save_graphs"] and trainer.is_global_zero:
                _save_graphs(system, corpus.splits()[name], folder, outputs)
            wanted = (folder if own[key] else None for key in ("save_outputs", "lattices"))
            results.append(evaluation.run(name, *wanted, audio=settings.get("report_audio", True)))
    if trainer.is_global_zero:
        rows = write_results(results, out_dir, outputs)
        print_table(rows)
        for paragraph in describe(compare_results(results, rows, "best"), rows):
            print(f"\n{paragraph}")
        logger.info("The results are in %s", out_dir)


def _applicable(settings: Settings, search: Search, path: str) -> Settings:
    """The settings that suit one of several checkpoints, which may be of different kinds."""
    system, model = search.description, search.network.model
    possible = {
        "lattices": search.method == "graph",
        "save_outputs": model.takes_audio and model.scores_classes,
        "save_graphs": system.lang is not None and system.denominator is not None,
    }
    dropped = {key: False for key, works in possible.items() if settings[key] and not works}
    sweep = {key: each for key, each in settings["sweep"].items() if key in search.settings()}
    if idle := [*dropped, *(f"sweep.{key}" for key in settings["sweep"] if key not in sweep)]:
        logger.warning("%s goes without %s. %s", path, ", ".join(idle), search.describe())
    return {**settings, **dropped, "sweep": sweep}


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
