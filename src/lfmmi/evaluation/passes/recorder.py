"""Keeping what an evaluation stores of each utterance."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from lfmmi.batch import Batch
from lfmmi.decoding.lattices.lattice import Lattice
from lfmmi.evaluation.examples import Example
from lfmmi.evaluation.passes.step import ScoredBatch
from lfmmi.evaluation.records import Record
from lfmmi.metrics.diagnostics import ChainDiagnostics
from lfmmi.models.checkpoint import System
from lfmmi.recognizer.searches import Search
from lfmmi.recognizer.searches.graph import LatticeTranscription
from lfmmi.support.distributed import gathered
from lfmmi.text.words import Vocabulary, composed, split_words, word_key, word_keys

_EXAMPLES = 3


class Recorder:
    """Makes records of scored batches. After `gather`, it has those of all ranks.

    Args:
        write_outputs: is given each utterance's id and scores (frames, classes).
        keep_lattices: also keep `lattices`, by id, and count the oracle's errors.

    Attributes:
        unfinished: the utterances whose search reached no final state.
    """

    def __init__(
        self,
        system: System,
        write_outputs: Callable[[str, np.ndarray], None] | None = None,
        keep_lattices: bool = False,
    ) -> None:
        self._system, self._write, self._keep_lattices = system, write_outputs, keep_lattices
        self.lattices: dict[str, Lattice] = {}
        self.records: list[Record] = []
        self.examples: list[Example] = []
        self.unfinished: list[str] = []
        self.diagnostics = ChainDiagnostics(system.model.output_names)

    def add(self, batch: Batch, scored: ScoredBatch) -> None:
        if batch.numerators is not None:
            self.diagnostics.update_outputs(scored.objectives)
        records = list(_records(self._system, batch, scored))
        self.records += records
        for record, found in zip(records, scored.transcriptions or [], strict=False):
            scores = [word.score for word in found.words if word.score is not None]
            record.confidences = [round(math.exp(score), 6) for score in scores]
            if self._keep_lattices and isinstance(found, LatticeTranscription):
                self.lattices[record.id] = found.lattice
                heard = Vocabulary(dict.fromkeys(found.lattice.word.tolist()))
                said = [*map(heard.respell, record.reference.split())]
                record.oracle_errors = found.lattice.oracle_errors(said)
        first_ids = sorted([*(example.id for example in self.examples), *batch.ids])[:_EXAMPLES]
        rows = [row for row, key in enumerate(batch.ids) if key in first_ids]
        self.examples = _first([*self.examples, *_examples(self._system, batch, scored, rows)])
        pairs = zip(batch.ids, scored.transcriptions or [], strict=False)
        self.unfinished += [key for key, found in pairs if not found.finished]
        if self._write is not None:
            matrices, lengths = scored.outputs.scores.cpu(), scored.outputs.lengths.tolist()
            for key, matrix, length in zip(batch.ids, matrices, lengths, strict=True):
                self._write(key, matrix[:length].numpy())

    def gather(self) -> None:
        self.records, self.examples = gathered(self.records), _first(gathered(self.examples))
        self.unfinished = sorted(gathered(self.unfinished))
        self.lattices = dict(gathered(self.lattices.items()))


def note_oov_words(records: list[Record], search: Search) -> None:
    """Fill in each record's `oov_words`. A word is produced in any form that scores as right."""
    said = {word for record in records for word in split_words(record.reference)}
    heard = {key for record in records for key in word_keys(record.hypothesis or "")}
    forms = {word: {word, composed(word), word_key(word)} for word in said}
    unknown = search.unknown_words(set().union(*forms.values()))
    oov = {word for word in said if forms[word] <= unknown and word_key(word) not in heard}
    for record in records:
        record.oov_words = [word for word in split_words(record.reference) if word in oov]


def _first(examples: list[Example]) -> list[Example]:
    """By id, so that batching does not change which the report shows."""
    return sorted(examples, key=lambda example: example.id)[:_EXAMPLES]


def _records(system: System, batch: Batch, scored: ScoredBatch) -> Iterator[Record]:
    lang, total, decoded = system.lang, scored.total, scored.transcriptions
    log_probs, frames = total.log_prob.tolist(), total.num_frames.tolist()
    exact = log_probs if scored.log_posterior is None else scored.log_posterior.tolist()
    for row, text in enumerate(batch.texts):
        count, unknown = None, 0
        if lang is not None and batch.scorable[row]:
            if lang.spells_words:
                tokens = lang.encode(text)
                count = len(tokens)
                unknown = sum(token == lang.unknown_token for token in tokens)
            else:
                unknown = len(lang.replaced_words(text))
        yield Record(
            id=batch.ids[row],
            reference=scored.references[row],
            hypothesis=None if decoded is None else decoded[row].text,
            speaker=batch.speakers[row],
            log_prob=log_probs[row],
            exact_log_prob=exact[row],
            frames=frames[row],
            tokens=count,
            unknown_tokens=unknown,
            seconds=round(int(batch.lengths[row]) * system.features.frame_shift, 3) or None,
        )


def _examples(
    system: System, batch: Batch, scored: ScoredBatch, rows: list[int]
) -> Iterator[Example]:
    """The posteriors of these rows of the batch, if the model has any."""
    outputs = scored.outputs
    scores = system.model.frame_scores(outputs) if rows else None
    if scores is None:
        return
    lang = system.lang
    labels = None if lang is None else [lang.units.name(token) for token in lang.hmm.column_tokens]
    for row in rows:
        features = batch.features[row, : batch.lengths[row]]
        posteriors = scores[row, : outputs.lengths[row]].softmax(-1)
        yield Example(batch.ids[row], features.cpu().numpy(), posteriors.cpu().numpy(), labels)
