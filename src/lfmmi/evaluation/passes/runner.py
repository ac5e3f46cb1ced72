"""The one pass of a network over a data set that `lfmmi evaluate`, and the end of a run, make."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lfmmi.decoding.lattices.archive import write_lattices
from lfmmi.errors import InputError
from lfmmi.evaluation.folder import OPTIONAL_FILES, evaluation_outputs
from lfmmi.evaluation.passes.loop import Loop
from lfmmi.evaluation.passes.outputs import join_outputs, output_writer
from lfmmi.evaluation.passes.recorder import Recorder, note_oov_words
from lfmmi.evaluation.passes.sweep import Point, Sweep
from lfmmi.evaluation.records import Header, Record, Result
from lfmmi.evaluation.report.clips import worst_clips
from lfmmi.evaluation.speaker_groups import read_speaker_groups
from lfmmi.files.outputs import Outputs
from lfmmi.recognizer.searches import Search, make_search
from lfmmi.support.wording import counted
from lfmmi.text.words import recase_reference

logger = logging.getLogger(__name__)


class Evaluation:
    """A model on one corpus. Every rank must make the same calls.

    Args:
        checkpoint: what the results call the model.
        outputs: from `evaluation_outputs`.
    """

    def __init__(
        self, loop: Loop, search: Search[Any], checkpoint: str, outputs: Outputs | None = None
    ) -> None:
        self.loop, self.search, self.checkpoint = loop, search, checkpoint
        self.system, self.data = loop.system, loop.data
        self._outputs = outputs or evaluation_outputs()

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
        is_first_rank = self.loop.rank == 0
        recorder = self._record(name, outputs_dir, keep_lattices=lattices_dir is not None)
        if lattices_dir is not None and is_first_rank:
            self._write_lattices(recorder, lattices_dir)
        if recorder.unfinished:
            logger.warning(
                "%s: the search reached no final state for %s, such as %s, and the "
                "words may be cut short. Raise decode.beam, or decode.beam_size.",
                name,
                counted(len(recorder.unfinished), "utterance"),
                ", ".join(recorder.unfinished[:5]),
            )
        without_audio, skipped = ([], {}) if name == "train" else self._left_out(name)
        records, split = [*recorder.records, *without_audio], self.data.corpus.splits()[name]
        header = Header(
            model=system.spec["kind"],
            takes_audio=model.takes_audio,
            checkpoint=self.checkpoint,
            data=name,
            units=system.lang.kind if system.lang else None,
            no_perplexity=model.why_no_perplexity(),
            skipped=skipped,
            diagnostics=recorder.diagnostics.lines(),
            settings=self.search.settings(),
            speaker_groups=read_speaker_groups(split.directories, records) if is_first_rank else {},
        )
        result = Result(header, records, recorder.examples)
        if self.search.method != "none":
            note_oov_words(result.records, self.search)
        if audio and is_first_rank and split.transcribed:
            result.clips = worst_clips(result.records, split)
        return result

    def sweep(self, grid: list[Point], path: Path) -> None:
        """Decode the validation data at each point of the grid, and keep the best search."""
        self.data.prepare("val")
        without_audio = self._left_out("val")[0] if self.loop.rank == 0 else []
        sweep = Sweep(self.search, grid, [record.reference for record in without_audio])
        no_search = make_search(self.system, self.system.network, {"method": "none"})
        self.loop.run("val", no_search, sweep.add)
        sweep.gather()
        self.search = sweep.best()
        if self.loop.rank == 0:
            sweep.report(path, self._outputs)

    def _record(self, name: str, outputs_dir: Path | None, keep_lattices: bool) -> Recorder:
        rank, ranks = self.loop.rank, self.loop.world_size
        with ExitStack() as whole:
            if outputs_dir is not None and rank == 0:
                paths = [outputs_dir / file for file in OPTIONAL_FILES["save_outputs"]]
                whole.enter_context(self._outputs.writing(*paths))
            with ExitStack() as part:
                write = None
                if outputs_dir is not None:
                    write = part.enter_context(
                        output_writer(outputs_dir, rank if ranks > 1 else None)
                    )
                recorder = Recorder(self.system, write, keep_lattices)
                self.data.prepare(name)
                self.loop.run(name, self.search, recorder.add)
                recorder.gather()
            if outputs_dir is not None and ranks > 1:
                self.loop.barrier()
                if rank == 0:
                    join_outputs(outputs_dir, ranks)
        return recorder

    def _write_lattices(self, recorder: Recorder, folder: Path) -> None:
        archive, words = (folder / file for file in OPTIONAL_FILES["lattices"])
        said = {word for record in recorder.records for word in record.reference.split()}
        with self._outputs.writing(archive, words):
            write_lattices(sorted(recorder.lattices.items()), archive, words, sorted(said))

    def _left_out(self, name: str) -> tuple[list[Record], dict[str, str]]:
        """Records of the utterances that lack only their audio, and why the others have none."""
        search = self.search
        records, skipped = [], {}
        for skip in self.data.skipped(name):
            if skip.reference is None:
                skipped[skip.id] = skip.reason
            elif search.method == "none":
                records.append(
                    Record(skip.id, skip.reference, None, skip.speaker, no_audio=skip.reason)
                )
            else:
                reference = recase_reference(skip.reference, "", search.case)
                records.append(Record(skip.id, reference, "", skip.speaker, no_audio=skip.reason))
        return records, skipped
