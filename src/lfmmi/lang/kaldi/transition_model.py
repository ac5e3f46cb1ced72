"""Kaldi's transition model: what the labels of its graphs and alignments stand for.

The model lists transition states: tuples of a phone, a state of that phone's HMM, a forward pdf
and a self-loop pdf. Transition ids count from 1 through each tuple's HMM transitions in turn.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lfmmi.errors import InputError
from lfmmi.files.archive import BINARY_MARK
from lfmmi.files.binary import BinaryReader, open_binary
from lfmmi.files.text import StrPath

MAX_PDFS = 1 << 20

# For each phone, and each state of its HMM, the states that its transitions enter.
_Hmms = dict[int, list[list[int]]]


@dataclass(frozen=True, eq=False)
class TransitionModel:
    """Arrays indexed by transition id. Index 0, epsilon, is a placeholder.

    Attributes:
        pdfs: the pdf that the transition scores.
        is_loop: whether it is a self-loop.
        loop_ids: the id of its transition state's self-loop, or 0 if there is none.
    """

    pdfs: NDArray[np.int32]
    is_loop: NDArray[np.bool_]
    loop_ids: NDArray[np.int32]

    @property
    def num_transition_ids(self) -> int:
        return len(self.pdfs) - 1

    @property
    def num_pdfs(self) -> int:
        return int(self.pdfs.max()) + 1

    @classmethod
    def read(cls, path: StrPath) -> TransitionModel:
        """Read `0.trans_mdl`, or the beginning of `final.mdl`, in text or binary."""
        with open_binary(path) as reader:
            reader.skip(b"\xef\xbb\xbf")
            binary = reader.skip(BINARY_MARK)
            if reader.token() != b"<TransitionModel>":
                raise reader.error("not a Kaldi transition model", "Give 0.trans_mdl or final.mdl.")
            reader.expect(b"<Topology>")
            topology = _read_binary_topology(reader) if binary else _read_text_topology(reader)
            tuples = _read_tuples(reader, binary)
            num_ids = _count_log_probs(reader, binary) - 1
            reader.expect(b"</TransitionModel>")
            return cls(*_list_transitions(reader, topology, tuples, num_ids))

    def to_pdfs(self, ids: NDArray[np.integer], where: str) -> NDArray[np.int32]:
        """The pdf of each transition id. `where` names the graph or alignment, for messages."""
        if (bad := (ids < 1) | (ids > self.num_transition_ids)).any():
            raise InputError(
                f"{where}: {ids[bad][0]} is not among the {self.num_transition_ids} transition ids "
                "of the transition model. Give the model that this was made with."
            )
        return self.pdfs[ids]


def _integer(reader: BinaryReader, token: bytes) -> int:
    if not (token.isdigit() and len(token) < 10):
        raise reader.error("truncated or damaged: a whole number was expected")
    return int(token)


def _read_text_topology(reader: BinaryReader) -> _Hmms:
    topology: _Hmms = {}
    while (token := reader.token()) == b"<TopologyEntry>":
        reader.expect(b"<ForPhones>")
        states: list[list[int]] = []
        for phone in iter(reader.token, b"</ForPhones>"):
            topology[_integer(reader, phone)] = states
        for tag in iter(reader.token, b"</TopologyEntry>"):
            if tag != b"<State>" or _integer(reader, reader.token()) != len(states):
                raise reader.error(f"truncated or damaged: <State> {len(states)} was expected")
            states.append(_read_text_state(reader))
    if token != b"</Topology>":
        raise reader.error("truncated or damaged: </Topology> was expected")
    return topology


def _read_text_state(reader: BinaryReader) -> list[int]:
    destinations = []
    for tag in iter(reader.token, b"</State>"):
        if tag not in (b"<Transition>", b"<PdfClass>", b"<ForwardPdfClass>", b"<SelfLoopPdfClass>"):
            raise reader.error("truncated or damaged: </State> was expected")
        number = _integer(reader, reader.token())
        if tag == b"<Transition>":
            destinations.append(number)
            reader.token()  # Its probability.
    return destinations


def _read_binary_topology(reader: BinaryReader) -> _Hmms:
    phones, entry_of_phone = (reader.array("<i4", reader.int32()).tolist() for _ in range(2))
    # A count of -1 announces states with a pdf class of their own for the self-loop.
    count, pdf_classes = reader.int32(), 1
    if count == -1:
        count, pdf_classes = reader.int32(), 2
    entries = []
    for _ in range(count):
        states = []
        for _ in range(reader.int32()):
            for _ in range(pdf_classes):
                reader.int32()
            transitions = reader.array("i1,<i4,i1,<f4", reader.int32())
            states.append(transitions["f1"].tolist())
        entries.append(states)
    reader.expect(b"</Topology>")
    if not all(0 <= p < len(entry_of_phone) and 0 <= entry_of_phone[p] < count for p in phones):
        raise reader.error("damaged: a phone has no topology")
    return {phone: entries[entry_of_phone[phone]] for phone in phones}


def _read_tuples(reader: BinaryReader, binary: bool) -> list[list[int]]:
    def integer() -> int:
        return reader.int32() if binary else _integer(reader, reader.token())

    tag = reader.token()
    if tag not in (b"<Triples>", b"<Tuples>"):
        raise reader.error("truncated or damaged: <Tuples> or <Triples> was expected")
    width = 3 if tag == b"<Triples>" else 4
    tuples = [[integer() for _ in range(width)] for _ in range(integer())]
    reader.expect(b"</" + tag[1:])
    return tuples


def _count_log_probs(reader: BinaryReader, binary: bool) -> int:
    reader.expect(b"<LogProbs>")
    if binary:
        dtype = "<f8" if reader.token() == b"DV" else "<f4"
        count = len(reader.array(dtype, reader.int32()))
    else:
        reader.expect(b"[")
        count = 0
        while reader.token() not in (b"]", b""):
            count += 1
    reader.expect(b"</LogProbs>")
    return count


def _list_transitions(
    reader: BinaryReader, topology: _Hmms, tuples: list[list[int]], num_ids: int
) -> tuple[NDArray[np.int32], NDArray[np.bool_], NDArray[np.int32]]:
    rows = [(-1, False, 0)]
    for phone, state, *pdfs in tuples:
        if not 0 <= state < len(topology.get(phone, ())):
            raise reader.error(f"damaged: the topology has no state {state} for phone {phone}")
        if not 0 <= min(pdfs) <= max(pdfs) < MAX_PDFS:
            raise reader.error(f"a pdf of phone {phone} is not from 0 to {MAX_PDFS - 1}")
        loops = [destination == state for destination in topology[phone][state]]
        loop_id = len(rows) + loops.index(True) if any(loops) else 0
        rows += [(pdfs[-1] if loop else pdfs[0], loop, loop_id) for loop in loops]
        if len(rows) - 1 > num_ids:
            break
    if len(rows) - 1 != num_ids or num_ids == 0:
        raise reader.error("damaged: its transitions and their probabilities disagree in number")
    pdf_of, is_loop, loop_ids = np.array(rows, np.int32).T.copy()
    return pdf_of, is_loop.astype(bool), loop_ids
