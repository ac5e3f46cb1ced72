"""The evaluation that ends a run. Its figures also go into final.ckpt."""

import logging
import shlex
from collections.abc import Iterable, Mapping, Sequence

import pytorch_lightning as pl

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.evaluation.folder import REPORT_FILE, check_folders, evaluation_outputs
from lfmmi.evaluation.passes.runner import Evaluation
from lfmmi.evaluation.records import Header, Result, read_records
from lfmmi.evaluation.results import find_records, write_results
from lfmmi.evaluation.summary import compute_metrics, show
from lfmmi.evaluation.tables import print_table
from lfmmi.files.text import StrPath
from lfmmi.models.checkpoint import System, load_checkpoint, read_checkpoint, write_checkpoint
from lfmmi.recognizer.searches import make_search
from lfmmi.runs.config import TrainConfig
from lfmmi.runs.folder import RunFolder
from lfmmi.runs.prepare import set_memory_budget
from lfmmi.runs.source_wer import print_comparison, source_wers, unlogged_metrics
from lfmmi.runs.trainer_loop import TrainerLoop
from lfmmi.support.settings import as_list
from lfmmi.support.wording import counted
from lfmmi.training.module import SpeechModule
from lfmmi.training.preparation import bind_data, with_corpus_files

logger = logging.getLogger(__name__)

_RECORDED_METRICS = ("wer", "cer", "log_prob", "word_ppl", "utterances", "words")

_Recorded = dict[str, dict[str, float]]  # As in `Provenance.metrics`.


class FinalTest:
    """Every rank must make the same calls."""

    def __init__(
        self, trainer: pl.Trainer, config: TrainConfig, folder: RunFolder, inputs: Iterable[StrPath]
    ) -> None:
        self._trainer, self._config, self._folder = trainer, config, folder
        self._outputs = evaluation_outputs(inputs, config.overwrite)
        self._report = folder.path / REPORT_FILE  # The last file that a run writes.

    def check_outputs(self, data: SpeechDataModule) -> None:
        """Before training, refuse if the results would replace a file that they may not."""
        if self._trainer.is_global_zero and data.corpus.tests:
            for split in data.corpus.splits().values():
                self._outputs.add_inputs(split.transcript_files or ())
            headers = [Header(None, str(self._folder.final), name) for name in data.corpus.tests]
            check_folders(self._outputs, self._folder.path, headers)

    def is_done(self) -> bool:
        return self._outputs.owns(self._report)

    def forget(self) -> None:
        """Mark the results as those of an earlier final.ckpt."""
        self._outputs.remove(self._report)

    def show(self) -> None:
        if self._trainer.is_global_zero:
            results = map(read_records, find_records(self._folder.path))
            print_table([compute_metrics(result) for result in results])
            if self._config.system.finetune_from is not None:
                stored = read_checkpoint(self._folder.final)["lfmmi"]["provenance"]["metrics"]
                print_comparison(stored)

    def run(self, module: SpeechModule, data: SpeechDataModule) -> None:
        """Test the module, whose system is that of final.ckpt.

        With no test set, its WER on the validation data is printed. A fine-tuned model is
        compared with its source, on the same sets.
        """
        tests, before = list(data.corpus.tests), {}
        names = tests or ([] if data.corpus.val is None else ["val"])
        has_wer = bool(names) and module.search.method != "none"
        if self._config.system.finetune_from and has_wer:
            before = source_wers(self._trainer, self._config, data, names)
        bind_data(data, module.system)
        set_memory_budget(module.system, self._config)
        if has_wer and not tests:
            self._print_validation_wer(module, data, before.get("val"))
        if not tests and self._trainer.is_global_zero:
            self._say_how_to_test(module.system)
        loop = TrainerLoop(self._trainer, module, data)
        evaluation = Evaluation(loop, module.search, str(self._folder.final), self._outputs)
        audio = self._config.report_audio
        results = [evaluation.run(name, audio=audio) for name in tests]
        if results and self._trainer.is_global_zero:
            recorded = self._record_metrics(module.system, results, before)
            print_table(write_results(results, self._folder.path, self._outputs))
            print_comparison(recorded)

    def run_stored(self, data: SpeechDataModule) -> None:
        """`run` for a final.ckpt that an earlier start saved."""
        system = load_checkpoint(self._folder.final)
        module = SpeechModule(system)
        decode = with_corpus_files(self._config.system.decode, data.corpus)
        files = {key: decode[key] for key in system.left_out.keys() & decode.keys()}
        module.search = make_search(system, system.network, files)
        self.run(module, data)

    def _print_validation_wer(
        self, module: SpeechModule, data: SpeechDataModule, source_wer: float | None
    ) -> None:
        found = unlogged_metrics(self._trainer, module, data, ["val"]).get("val")
        if found is None or not self._trainer.is_global_zero:
            return
        if source_wer is None:
            wer, words = show(found["wer"]), counted(found["words"], "word")
            print(f"{self._folder.final} has a WER of {wer}% on the validation set ({words}).")
        else:
            print_comparison({"val": found | {"source_wer": source_wer}})

    def _say_how_to_test(self, system: System) -> None:
        figure, kind = ("WER", "auto") if system.model.takes_audio else ("perplexity", "text")
        command = ["lfmmi", "evaluate", f"checkpoint={self._folder.final}"]
        if imports := as_list(self._config.settings.get("imports") or []):
            command.append(f"imports=[{','.join(imports)}]")
        command += [f"data={kind}", "data.test=PATH"]
        logger.info("No data.test was given, so there is no test %s and no report.", figure)
        logger.info("To get them: %s", shlex.join(command))

    def _record_metrics(
        self, system: System, results: Sequence[Result], source_wer: Mapping[str, float]
    ) -> _Recorded:
        metrics = {}
        for result in results:
            found = compute_metrics(result)
            names = [name for name in _RECORDED_METRICS if found.get(name) is not None]
            metrics[result.header.data] = {name: found[name] for name in names}
        for name, wer in source_wer.items():
            metrics[name]["source_wer"] = wer
        # A run that is fine-tuned from this one would take a rewritten file for another model.
        if metrics != system.provenance.metrics:
            checkpoint = read_checkpoint(self._folder.final)
            checkpoint["lfmmi"]["provenance"]["metrics"] = metrics
            write_checkpoint(checkpoint, self._folder.final)
        return metrics
