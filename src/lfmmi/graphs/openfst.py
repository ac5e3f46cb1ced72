"""Kaldi's archives of OpenFst graphs."""

from __future__ import annotations

from collections.abc import Mapping

from lfmmi.files.archive import Table, archive_writer
from lfmmi.files.binary import BinaryReader
from lfmmi.files.text import StrPath
from lfmmi.graphs import openfst_binary
from lfmmi.graphs.fst_file import read_fst_entry
from lfmmi.graphs.graph import Graph, fst_from_graph, graph_from_fst


def read_graphs(path: StrPath) -> Mapping[str, Graph]:
    """Open Kaldi's archive or scp file of graphs (FSTs), as a mapping from utterance ids.

    Each graph is read when it is asked for. An FST's input label k scores column k - 1.
    """
    return Table(path, read_graph_entry)


def read_graph_entry(reader: BinaryReader) -> Graph:
    return graph_from_fst(read_fst_entry(reader), reader.where)


def write_graphs(graphs: Mapping[str, Graph], ark: StrPath, scp: StrPath | None = None) -> None:
    """Write a Kaldi archive of FSTs, and its scp file."""
    with archive_writer(ark, scp, openfst_binary.encode) as write:
        for key, graph in graphs.items():
            write(key, fst_from_graph(graph))
