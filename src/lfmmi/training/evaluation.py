"""The one pass of a network over a data set that `lfmmi evaluate`, and the end of a run, make."""

from __future__ import annotations

import itertools
import json
import logging
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from lfmmi.batch import Batch
from lfmmi.checkpoint import System, load_checkpoint, read_checkpoint
from lfmmi.data.corpus import Split
from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.errors import InputError
from lfmmi.evaluation.examples import Example
from lfmmi.evaluation.outputs import join_outputs, output_writer
from lfmmi.evaluation.records import RECORDS_FILE, Header, Record, Result
from lfmmi.evaluation.results import result_dirs, write_results
from lfmmi.evaluation.tables import print_cells, print_table
from lfmmi.files.atomic import write_text
from lfmmi.graphs.graph import Graph
from lfmmi.graphs.openfst import write_graphs
from lfmmi.metrics import WordErrorRate
from lfmmi.metrics.diagnostics import ChainDiagnostics
from lfmmi.models.base import Model, Outputs
from lfmmi.progress import logged_progress, progress
from lfmmi.recognizer.searches import SWEEPABLE, DecodeConfig, Search, decode_config, make_search
from lfmmi.settings import configured, suggestion
from lfmmi.training.preparation import Settings, corpus_for, data_module, with_corpus_files
from lfmmi.training.ranks import gathered, running
from lfmmi.training.records import examples_of, records_of
from lfmmi.training.scoring import evaluating, score_batch
from lfmmi.training.trainer import make_trainer

logger = logging.getLogger(__name__)

_EXAMPLES = 3
# Of outputs, held so that each point of a sweep loads its graph once for many batches.
_SWEEP_BYTES = 256 << 20


def evaluate(settings: Settings) -> None:
    """Evaluate each checkpoint on each data set, and leave the results in `out_dir`."""
    trainer = make_trainer(settings["trainer"])
    with running(trainer):
        _evaluate(trainer, settings)


def _evaluate(trainer: pl.Trainer, settings: Settings) -> None:
    out_dir = Path(settings["out_dir"])
    paths = [str(path) for path in _listed(settings["checkpoint"])]
    splits = _listed(settings["splits"])
    if not paths or not splits or not set(map(str, splits)) <= {"train", "val", "test"}:
        raise InputError("Give at least one checkpoint, and splits from [train,val,test].")
    grid = _grid(settings["sweep"])
    for path in paths[1:]:  # A fault in one should not cost the passes of those before it.
        read_checkpoint(path)
    results = []
    for index, path in enumerate(paths):
        system = load_checkpoint(path)
        corpus = corpus_for(system, settings, (*splits, *(["val"] if grid else [])))
        names = [name for name in ("train", "val") if name in splits]
        names += corpus.tests if "test" in splits else []
        if "test" in splits and not corpus.tests:
            raise InputError("There is no test set. Set data.test.")
        if (grid or "val" in splits) and corpus.val is None:
            raise InputError("There is no validation data. Set data.val, or data.train.")
        headers = [Header(None, checkpoint, name) for checkpoint in paths for name in names]
        folders = result_dirs(out_dir, headers)[index * len(names) :]
        evaluation = Evaluation(trainer, system, data_module(system, corpus, settings), path)
        search = make_search(
            system, decode_config(system, with_corpus_files(settings["decode"], corpus))
        )
        for folder in folders[: len(names)] if trainer.is_global_zero else []:
            _clear_earlier(folder, settings["save_graphs"])
        if grid:
            search = evaluation.sweep(search, grid, folders[0] / "sweep.json")
        for name, folder in zip(names, folders, strict=False):
            if settings["save_graphs"] and trainer.is_global_zero:
                _save_graphs(system, corpus.splits()[name], folder)
            results.append(
                evaluation.run(name, search, folder if settings["save_outputs"] else None)
            )
    if trainer.is_global_zero:
        print_table(write_results(results, out_dir))
        logger.info("The results are in %s", out_dir)


class Evaluation:
    """One system on one corpus. Every rank must make the same calls."""

    def __init__(
        self, trainer: pl.Trainer, system: System, data: SpeechDataModule, checkpoint: str
    ) -> None:
        self.trainer = trainer
        self.system = system
        self.data = data
        self.checkpoint = checkpoint
        data.trainer = trainer

    def run(self, name: str, search: Search, outputs_dir: Path | None = None) -> Result:
        """Score and decode a split, where "train" is the fixed subset that validation uses."""
        system, model = self.system, self.system.model
        if outputs_dir is not None and not (model.takes_audio and model.scores_classes):
            raise InputError("save_outputs is for chain and CTC models, which score each frame.")
        diagnostics = ChainDiagnostics(model.output_names).to(self.trainer.strategy.root_device)
        records: list[Record] = []
        examples: list[Example] = []
        unfinished: list[str] = []
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        with ExitStack() as stack:
            if outputs_dir is not None:
                write = stack.enter_context(output_writer(outputs_dir, rank if ranks > 1 else None))

            def observe(batch: Batch) -> None:
                scored = score_batch(model, batch)
                decoded = None if search.method == "none" else search(scored.outputs)
                records.extend(records_of(system, batch, scored, decoded))
                pairs = zip(batch.ids, decoded or [], strict=False)
                unfinished.extend(key for key, each in pairs if not each.finished)
                examples.extend(examples_of(system, batch, scored, _EXAMPLES))
                # Chosen by id, so that batching does not change which the report shows.
                examples[:] = sorted(examples, key=lambda example: example.id)[:_EXAMPLES]
                if batch.numerators is not None:
                    for output, objective in scored.objectives.items():
                        if output in diagnostics.outputs:
                            diagnostics.update(objective, output)
                if outputs_dir is not None:
                    scores, lengths = scored.outputs.scores.cpu(), scored.outputs.lengths.tolist()
                    for key, rows, length in zip(batch.ids, scores, lengths, strict=True):
                        write(key, rows[:length].numpy())

            self._pass(name, observe)
        if outputs_dir is not None and ranks > 1:
            self.trainer.strategy.barrier()
            if rank == 0:
                join_outputs(outputs_dir, ranks)
        if unfinished := sorted(gathered(unfinished)):
            logger.warning(
                "%s: the search reached no final state for %d utterances, such as %s, and their "
                "words may be cut short. Raise decode.beam, or decode.beam_size.",
                *(name, len(unfinished), ", ".join(unfinished[:5])),
            )
        header = Header(
            model=system.spec["kind"],
            takes_audio=model.takes_audio,
            checkpoint=self.checkpoint,
            data=name,
            units=system.lang.kind if system.lang else None,
            no_perplexity=model.why_no_perplexity(),
            skipped={} if name == "train" else {s.id: s.reason for s in self.data.skipped(name)},
            diagnostics=diagnostics.lines(),
            settings=search.settings(),
        )
        shown = sorted(gathered(examples), key=lambda example: example.id)[:_EXAMPLES]
        return Result(header, gathered(records), shown)

    def sweep(self, search: Search, grid: list[dict[str, float]], path: Path) -> Search:
        """Decode the validation data at each point of the grid, and return the best search."""
        searches = [search.varied(**point) for point in grid]
        rates = [WordErrorRate().to(self.trainer.strategy.root_device) for _ in grid]

        held: list[tuple[Outputs, list[str]]] = []

        def decode() -> None:
            advance = logged_progress("Sweep", len(grid), "points")
            for each, rate in zip(searches, rates, strict=True):
                for outputs, texts in held:
                    rate.update([decoded.text for decoded in each(outputs)], texts)
                advance(1)
            held.clear()

        def observe(batch: Batch) -> None:
            outputs = self.system.model.infer(batch)
            held.append((Outputs(outputs.scores, outputs.lengths, {}), batch.texts))
            if sum(each.scores.nbytes for each, _ in held) > _SWEEP_BYTES:
                decode()

        self._pass("val", observe, decode)
        rows = [
            point | {"wer": float(rate.compute())} for point, rate in zip(grid, rates, strict=True)
        ]
        # Of points that tie, the one nearest to the settings as they stand.
        moves = [
            sum(abs(value - getattr(search.config, key)) for key, value in point.items())
            for point in grid
        ]
        best = min(range(len(rows)), key=lambda index: (rows[index]["wer"], moves[index]))
        if self.trainer.is_global_zero:
            print_cells([list(rows[0]), *([f"{value:.4g}" for value in r.values()] for r in rows)])
            logger.info("Best on the validation data: %s", grid[best])
            write_text(path, json.dumps({"best": rows[best], "points": rows}, indent=2))
        return searches[best]

    def _pass(
        self, name: str, observe: Callable[[Batch], None], finish: Callable[[], None] = lambda: None
    ) -> None:
        self.data.prepare(name)
        data = self.data
        loader = data.train_subset_dataloader() if name == "train" else data.split_dataloader(name)
        self.trainer.test(_Pass(self.system.model, observe, finish), loader, verbose=False)


class _Pass(pl.LightningModule):
    """Has Lightning place the model, start the ranks and show progress."""

    def __init__(
        self, model: Model, observe: Callable[[Batch], None], finish: Callable[[], None]
    ) -> None:
        super().__init__()
        self.model = model
        self.observe, self.finish = observe, finish

    def on_test_epoch_end(self) -> None:
        self.finish()  # While the model is still on its device.

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        if not batch.filler:
            with evaluating(batch):
                self.observe(batch)


def _clear_earlier(folder: Path, saving_graphs: bool) -> None:
    """Files of an earlier evaluation in this folder would be taken for this one's."""
    if (folder / RECORDS_FILE).exists():
        for name in ("outputs.ark", "outputs.scp", "sweep.json"):
            (folder / name).unlink(missing_ok=True)
        # These have Kaldi's names, and may be the user's own.
        if not saving_graphs and (folder / "den.fst").exists():
            logger.warning("%s: den.fst and num.* are not from this evaluation.", folder)


def _save_graphs(system: System, split: Split, folder: Path) -> None:
    """Write OpenFst files. A transcript that cannot be spelt gets the empty graph."""
    lang = system.lang
    if lang is None or system.denominator is None:
        raise InputError("save_graphs is for chain models that made their own graphs. Drop it.")
    system.denominator.write(folder / "den.fst")
    numerators = {}
    with progress("Numerators", len(split), "utterances") as advance:
        for key, text in zip(split.ids, split.texts, strict=True):
            numerators[key] = Graph.empty() if lang.unknown_words(text) else lang.numerator(text)
            advance(1)
    write_graphs(numerators, folder / "num.ark", folder / "num.scp")


def _grid(sweep: Settings) -> list[dict[str, float]]:
    known = {key for keys in SWEEPABLE.values() for key in keys}
    for key, values in sweep.items():
        if key not in known:
            raise InputError(f"sweep.{key} cannot be swept. {suggestion(key, known, 'sweep.')}")
        for value in _listed(values) or [None]:
            configured(DecodeConfig, "sweep", {key: value})
    points = itertools.product(*map(_listed, sweep.values())) if sweep else ()
    return [dict(zip(sweep, point, strict=True)) for point in points]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
