"""Kaldi's numerators, training graphs and alignments, as numerators for utterances."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from lfmmi.audio.reading import file_stamp
from lfmmi.data.columns import Lazy, Selection
from lfmmi.data.sources.kaldi.options import KaldiOptions
from lfmmi.data.sources.kaldi.stored import location_stamp
from lfmmi.data.sources.request import as_path
from lfmmi.errors import InputError
from lfmmi.files.archive import Table, split_specifier
from lfmmi.files.binary import BinaryReader
from lfmmi.files.keyed import Report, refuse
from lfmmi.files.matrix import read_int_vector_entry
from lfmmi.files.missing import path_advice
from lfmmi.files.strings import Strings
from lfmmi.graphs.algorithms import ArcIndex
from lfmmi.graphs.fst import Fst
from lfmmi.graphs.fst_file import read_fst_entry
from lfmmi.graphs.graph import Graph, graph_from_fst
from lfmmi.lang.kaldi.chunk_graphs import Segments, segments_from_transition_ids, untimed_numerator
from lfmmi.lang.kaldi.training_graphs import normalization_graph, training_graph_numerator
from lfmmi.lang.kaldi.transition_model import MAX_PDFS, TransitionModel
from lfmmi.support.progress import progress

Item = TypeVar("Item")


class JobTables(Generic[Item]):
    """The tables of several jobs as one. `paths` is a file, a pattern, or a list of them."""

    def __init__(
        self, paths: Any, key: str, read: Callable[[BinaryReader], Item], report: Report
    ) -> None:
        listed = paths if isinstance(paths, list | tuple) else [paths]
        names = [name for path in listed for name in _expand(str(as_path(path, key)))]
        if not names:
            raise InputError(f"{key} is an empty list. Give at least one file.")
        self._tables: list[Table[Item]] = []
        with progress(f"Reading {key}", len(names), "files") as advance:
            for name in names:
                self._tables.append(Table(name, read, report))
                advance(1)
        self._firsts = np.cumsum([0, *map(len, self._tables)])
        self.ids = self._tables[0].ids
        if len(self._tables) > 1:
            self.ids = Strings(chain.from_iterable(self._tables))
            for row, first in self.ids.repeats():
                report(f"{self.where(row)} is also at {self.where(first)}. Remove one of them.")

    def at(self, row: int) -> Item:
        table, row = self._locate(row)
        return table.at(row)

    def stamp(self, row: int) -> str:
        table, row = self._locate(row)
        return location_stamp(table.location(row))

    def where(self, row: int) -> str:
        table, row = self._locate(row)
        return f"{table.where(row)}: {table.ids[row]}"

    def _locate(self, row: int) -> tuple[Table[Item], int]:
        number = int(self._firsts.searchsorted(row, "right")) - 1
        return self._tables[number], row - int(self._firsts[number])


def _expand(specifier: str) -> list[str]:
    path = split_specifier(specifier)[1]
    if os.path.exists(path) or glob.escape(path) == path:
        return [specifier]
    if not (matches := sorted(glob.glob(path))):
        # Suggest only a folder: the name nearest to the pattern would be one job's file.
        advice = path_advice(os.path.dirname(path), "Check the pattern.")
        raise InputError(f"{path}: matches no file. {advice}")
    return [specifier.removesuffix(path) + match for match in matches]


class Experiment:
    """The files that all utterances share."""

    def __init__(self, options: KaldiOptions) -> None:
        self._options = options
        paths = (options.denominator, options.transition_model, options.normalization)
        self.stamp = " ".join(file_stamp(str(path)) for path in paths if path is not None)
        self.denominator = self._read("denominator", Graph.read)
        self.transitions = self._read("transition_model", TransitionModel.read)
        self.num_classes = None if self.transitions is None else self.transitions.num_pdfs
        if self.denominator is not None:
            self._check(self.denominator, options.denominator)
            self.num_classes = self.num_classes or self.denominator.num_classes

    def _read(self, key: str, read: Callable[[Any], Item]) -> Item | None:
        path = getattr(self._options, key)
        return None if path is None else read(as_path(path, f"data.{key}"))

    def _check(self, graph: Graph, path: Any) -> None:
        if not graph.num_arcs or not (graph.initial > -np.inf).any():
            raise InputError(f"{path}: the graph is empty. Give the one from chain-make-den-fst.")
        if graph.num_classes > (limit := self.num_classes or MAX_PDFS):
            raise InputError(
                f"{path}: has the label {graph.num_classes}, but there are at most {limit} pdfs. "
                "Give den.fst, normalization.fst and the transition model of one experiment."
            )

    @cached_property
    def normalization(self) -> ArcIndex:
        if (graph := self._read("normalization", Graph.read)) is not None:
            self._check(graph, self._options.normalization)
            return ArcIndex(graph)
        if self.denominator is None:
            raise InputError(
                "Training graphs and alignments take their weights from the denominator. "
                "Add data.normalization=normalization.fst or data.denominator=den.fst."
            )
        return ArcIndex(normalization_graph(self.denominator))

    def alignments(self, report: Report = refuse) -> JobTables[Segments]:
        assert self.transitions is not None
        read = partial(_read_segments, self.transitions)
        return JobTables(self._options.alignments, "data.alignments", read, report)


def _read_segments(transitions: TransitionModel, reader: BinaryReader) -> Segments:
    return segments_from_transition_ids(read_int_vector_entry(reader), transitions, reader.where)


class Numerators:
    """Whole utterances' numerators, from `data.numerators`, or else from `data.alignments`."""

    def __init__(self, options: KaldiOptions, experiment: Experiment, report: Report) -> None:
        self._experiment = experiment
        self._tables: JobTables[Any]
        self._normalization: ArcIndex | None = None
        if options.numerators is None:
            self.noun, self._tables = "alignment", experiment.alignments(report)
            self._normalization = experiment.normalization
        else:
            self.noun = "numerator"
            self._tables = JobTables(options.numerators, "data.numerators", read_fst_entry, report)
            if experiment.transitions is not None and self._has_transition_ids():
                self._normalization = experiment.normalization

    def column(self, ids: Sequence[str]) -> tuple[Sequence[Graph], NDArray[np.bool_]]:
        """A lazy graph for each id, empty where there is none, and which ids have one."""
        rows = self._tables.ids.find_all(ids)
        missing = len(self._tables.ids)
        graphs = Selection(Lazy(missing + 1, self._graph), np.where(rows < 0, missing, rows))
        return graphs, rows >= 0

    def stamp(self, key: str) -> str:
        """A cheap text that changes whenever that utterance's graph does."""
        row = self._tables.ids.find(key)
        return "" if row < 0 else f"{self._tables.stamp(row)} {self._experiment.stamp}"

    def _has_transition_ids(self) -> bool:
        """Judge by the first graph. A training graph has words on its output side."""
        for row in range(len(self._tables.ids)):
            if (fst := self._tables.at(row)).num_arcs:
                return not _is_acceptor(fst) or fst.ilabel.max() > self._experiment.num_classes
        return False

    def _graph(self, row: int) -> Graph:
        if row == len(self._tables.ids):
            return Graph.empty()
        item, where = self._tables.at(row), self._tables.where(row)
        if self._normalization is None:
            return self._from_pdfs(item, where)
        if isinstance(item, Fst):
            transitions = self._experiment.transitions
            assert transitions is not None
            return training_graph_numerator(item, transitions, self._normalization, where)
        return untimed_numerator(item, self._normalization)

    def _from_pdfs(self, fst: Fst, where: str) -> Graph:
        limit = self._experiment.num_classes or MAX_PDFS
        if (largest := fst.ilabel.max(initial=0)) > limit:
            problem = f"has the label {largest}, but there are {limit} pdfs"
        elif not _is_acceptor(fst):
            problem = "has epsilons or output labels, which a numerator does not"
        else:
            return graph_from_fst(fst, where)
        raise InputError(
            f"{where}: {problem}. If these are training graphs, with transition ids, give them "
            "alone and add data.transition_model=0.trans_mdl; else give their own den.fst."
        )


def _is_acceptor(fst: Fst) -> bool:
    return bool(fst.ilabel.all() and (fst.ilabel == fst.olabel).all())
