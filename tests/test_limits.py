"""Past each limit comes a refusal, within a cap on memory and CPU time."""

import bz2
import gzip
import io
import lzma
import random
import signal
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import kaldialign
import numpy as np
import pytest
import torch

from lfmmi import Graph, InputError, ctc_graphs
from lfmmi.audio.reading import load_utterance
from lfmmi.batch import Batch
from lfmmi.cli.score import main as score
from lfmmi.data.sources.load import load_corpus
from lfmmi.decoding.graph.store import DecodingGraph
from lfmmi.graphs import openfst_binary
from lfmmi.graphs.graph import fst_from_graph
from lfmmi.lm.estimate import estimate_lm
from lfmmi.lm.load import read_word_lm
from lfmmi.metrics.edits import Errors, align
from lfmmi.models import Encoder
from lfmmi.models.ctc import CtcModel
from tests.commands import refusal


@contextmanager
def capped(megabytes, seconds=20):
    previous = signal.signal(signal.SIGPROF, lambda *_: pytest.fail(f"over {seconds} s of CPU"))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes << 20
    finally:
        tracemalloc.stop()
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


@pytest.mark.parametrize(
    ("name", "line"),
    [("cuts.json.gz", b" "), ("cuts.yaml.gz", b"a"), ("cuts.jsonl.gz", b" " * 1023 + b"\n")],
    ids=["json", "yaml", "jsonl"],
)
def test_a_manifest_that_expands_to_ten_gigabytes(tmp_path, name, line):
    (tmp_path / name).write_bytes(gzip.compress(line * ((1 << 20) // len(line))) * 10_000)
    options = {"kind": "lhotse", "test": tmp_path / name}
    with capped(100), pytest.raises(InputError, match=rf"{name}: expands to over 200 times"):
        load_corpus(options, cache_dir=tmp_path, splits=["test"])


@pytest.mark.parametrize(("hours", "segments"), [(1, False), (10, False), (10, True)])
def test_an_utterance_of_hours_in_a_kaldi_directory(tmp_path, capsys, hours, segments):
    size = hours * 3600 * 2000  # At 1 kHz, in a sparse file.
    with (tmp_path / "long.wav").open("wb") as file:
        file.write(
            struct.pack("<4sI8sIHHII", b"RIFF", size + 36, b"WAVEfmt ", 16, 1, 1, 1000, 2000)
        )
        file.write(struct.pack("<HH4sI", 2, 16, b"data", size))
        file.truncate(44 + size)
    (tmp_path / "wav.scp").write_text("talk long.wav")
    (tmp_path / "text").write_text("talk ONE")
    if segments:
        (tmp_path / "segments").write_text("talk talk 10 36000")
    checkpoint = f"checkpoint={Path(__file__).parent}/fixtures/checkpoint-v1.ckpt"
    data = ["data=kaldi", f"data.test={tmp_path}", f"out_dir={tmp_path}/out"]
    import_module("lfmmi.runs.evaluate")  # Before the cap.
    with capped(100):
        message = refusal(capsys, "evaluate", checkpoint, *data)
    assert "talk" in message and "over 30 minutes" in message


def test_a_graph_whose_header_claims_too_many_arcs(tmp_path):
    fst, path = fst_from_graph(ctc_graphs([[1]])[0]), tmp_path / "graph"
    with path.open("wb") as file:
        openfst_binary.write_const(fst, file)
    sizes = struct.pack("<qq", fst.num_states, fst.num_arcs)

    def claiming(arcs, data):
        return data.replace(sizes, struct.pack("<qq", fst.num_states, arcs), 1)

    const, vector = path.read_bytes(), openfst_binary.encode(fst)
    first_state = vector.index(sizes) + len(sizes) + 4
    for data in (
        claiming(2**31, const),
        vector[:first_state] + struct.pack("<q", 2**31) + vector[first_state + 8 :],
        gzip.compress(claiming(2**27, const)) + gzip.compress(bytes(1 << 20)) * 3000,
    ):
        path.write_bytes(data)
        with capped(40), pytest.raises(InputError, match=r"graph: (a header claims|expands)"):
            Graph.read(path)

    header = io.BytesIO()
    layout = {"descr": "|V16", "fortran_order": False, "shape": (2**31,)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("arcs.npy", header.getvalue())
    with capped(10), pytest.raises(InputError, match="claims 2,147,483,648 of arcs"):
        DecodingGraph.load(path)


def test_a_binary_or_compressed_lm_is_read_or_named(tmp_path):
    estimate_lm(["a b"]).write(tmp_path / "lm.xz")
    assert read_word_lm(tmp_path / "lm.xz").words == ["a", "b"]
    text = lzma.decompress((tmp_path / "lm.xz").read_bytes())
    kenlm = b"mmap lm http://kheafield.com/code format version 5\n\0"
    for name, data, message in [
        ("lm.binary", kenlm, "a KenLM binary"),
        ("lm.arpa", kenlm, "a KenLM binary"),
        ("lm.arpa", lzma.compress(text), r"End its name in \.xz"),
        ("lm", bz2.compress(text), r"End its name in \.bz2"),
    ]:
        with (tmp_path / name).open("wb") as file:
            file.write(data)
            file.truncate(1 << 30)
        with capped(20), pytest.raises(InputError, match=f"{name}: .*{message}"):
            read_word_lm(tmp_path / name)


@pytest.mark.parametrize(("stride", "dim"), [(2, 4), (4, 4), (3, 5)])
def test_an_encoder_that_is_not_what_it_declares(stride, dim):
    class Strided(Encoder):
        subsampling, output_dim = 3, 4

        def forward(self, features, lengths):
            return features[:, ::stride, :dim]

    batch = Batch.of_one(torch.zeros(60, 8))
    with pytest.raises(InputError, match=r"Strided declares subsampling=3.*\(1, 20, 4\)"):
        CtcModel(Strided(), 3).infer(batch)


def test_an_encoder_may_declare_more_frames_by_its_output_lengths():
    class Padded(Encoder):
        subsampling, output_dim = 1, 8

        def forward(self, features, lengths):
            return torch.nn.functional.pad(features, (0, 0, 2, 2))

        def output_lengths(self, lengths):
            return lengths + 4

    assert CtcModel(Padded(), 3).infer(Batch.of_one(torch.zeros(60, 8))).scores.shape[1] == 64


def test_a_manifests_audio_may_last_an_hour():
    cut = SimpleNamespace(load=lambda: (np.zeros(3600, np.float32), 1))
    assert len(load_utterance(cut)[0]) == 3600


def garbled(count):
    rng = random.Random(0)
    said = [f"word{rng.randrange(500)}" for _ in range(count)]
    return said, [
        w for word in said for w in rng.choices([[word], [], ["x", word], ["y"]], [7, 1, 1, 1])[0]
    ]


def test_one_line_of_ten_thousand_words_is_scored(tmp_path):
    for name, words in zip(("ref", "hyp"), garbled(10_000), strict=True):
        (tmp_path / name).write_text(" ".join(["u", *words]))
    with capped(100, seconds=10):
        score([f"--{name}={tmp_path / name}" for name in ("ref", "hyp", "out")])
    assert "10,000 words" in (tmp_path / "out/report.html").read_text()


def test_long_lines_get_kaldis_total():
    said, heard = garbled(1200)
    errors, pairs = Errors.between(said, heard), align(said, heard)
    assert errors.total == kaldialign.edit_distance(said, heard)["total"]
    assert errors.total == sum(a != b for a, b in pairs)
    assert errors.insertions - errors.deletions == len(heard) - len(said)
    assert [[word for word in side if word] for side in zip(*pairs, strict=True)] == [said, heard]
