"""The one pass of a network over a data set that `lfmmi evaluate`, and the end of a run, make."""

from __future__ import annotations

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.decoding.lattices.archive import write_lattices
from lfmmi.errors import InputError
from lfmmi.evaluation.passes.outputs import join_outputs, output_writer
from lfmmi.evaluation.passes.recorder import Recorder
from lfmmi.evaluation.passes.sweep import Point, Sweep
from lfmmi.evaluation.records import Header, Result
from lfmmi.evaluation.report.clips import worst_clips
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches import Search

logger = logging.getLogger(__name__)


class Evaluation:
    """A `SpeechModule` on one corpus, through `trainer.test`. Every rank must make the same calls.

    Args:
        checkpoint: what the results call the model.
    """

    def __init__(
        self, trainer: pl.Trainer, module: Any, data: SpeechDataModule, checkpoint: str
    ) -> None:
        self.trainer, self.module, self.data, self.checkpoint = trainer, module, data, checkpoint
        self.system: System = module.system

    def run(
        self,
        name: str,
        outputs_dir: Path | None = None,
        lattices_dir: Path | None = None,
        *,
        audio: bool = True,
    ) -> Result:
        """Score and decode a split, where "train" is the fixed subset that validation uses."""
        system, model = self.system, self.system.model
        if outputs_dir is not None and not (model.takes_audio and model.scores_classes):
            raise InputError("save_outputs is for chain and CTC models, which score each frame.")
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        part = rank if ranks > 1 else None
        with nullcontext() if outputs_dir is None else output_writer(outputs_dir, part) as write:
            self._test(name, recorder := Recorder(system, write, lattices_dir is not None))
        if lattices_dir is not None and rank == 0:
            write_lattices(
                sorted(recorder.lattices.items()),
                *(lattices_dir / "lat.ark", lattices_dir / "words.txt"),
                sorted({word for record in recorder.records for word in record.reference.split()}),
            )
        if outputs_dir is not None and ranks > 1:
            self.trainer.strategy.barrier()
            if rank == 0:
                join_outputs(outputs_dir, ranks)
        if recorder.unfinished:
            logger.warning(
                "%s: the search reached no final state for %d utterances, such as %s, and their "
                "words may be cut short. Raise decode.beam, or decode.beam_size.",
                *(name, len(recorder.unfinished), ", ".join(recorder.unfinished[:5])),
            )
        header = Header(
            model=system.spec["kind"],
            takes_audio=model.takes_audio,
            checkpoint=self.checkpoint,
            data=name,
            units=system.lang.kind if system.lang else None,
            no_perplexity=model.why_no_perplexity(),
            skipped={} if name == "train" else {s.id: s.reason for s in self.data.skipped(name)},
            diagnostics=[line for lines in self.module.diagnostics.values() for line in lines],
            settings=self.module.search.settings(),
        )
        result = Result(header, recorder.records, recorder.examples)
        if audio and rank == 0:
            result.clips = worst_clips(result.records, self.data.corpus.splits()[name])
        return result

    def sweep(self, grid: list[Point], path: Path) -> None:
        """Decode the validation data at each point of the grid, and keep the best search."""
        sweep = Sweep(self.module.search, grid)
        self.module.search = Search(self.system, self.module.search.config)  # It decodes nothing.
        self._test("val", sweep)
        self.module.search = sweep.best()
        if self.trainer.is_global_zero:
            sweep.report(path)

    def _test(self, name: str, callback: pl.Callback) -> None:
        self.data.prepare(name)
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        callbacks.append(callback)
        self.data.test_splits = [name]
        try:
            self.trainer.test(self.module, datamodule=self.data, verbose=False)
        finally:
            callbacks.remove(callback)
