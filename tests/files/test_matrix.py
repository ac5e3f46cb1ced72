import gzip
import struct

import kaldi_native_io
import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.files.archive import read_archive
from lfmmi.files.matrix import matrix_writer, read_int_vector_entry, read_matrices
from tests.files.damage import assert_survives_damage

MATRIX = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)


def kaldi_writes(folder, kind):
    """An archive and scp of two matrices, written by Kaldi's code."""
    specifier = f"ark,{'t,' if kind == 'text' else ''}scp:{folder}/m.ark,{folder}/m.scp"
    methods = {"CM": "kSpeechFeature", "CM2": "kTwoByteAuto", "CM3": "kOneByteAuto"}
    if kind in methods:
        with kaldi_native_io.CompressedMatrixWriter(specifier) as writer:
            for key in "ab":
                writer.write(key, MATRIX, getattr(kaldi_native_io.CompressionMethod, methods[kind]))
    else:
        double = kind == "DM"
        cls = kaldi_native_io.DoubleMatrixWriter if double else kaldi_native_io.FloatMatrixWriter
        with cls(specifier) as writer:
            for key in "ab":
                writer.write(key, MATRIX.astype(np.float64 if double else np.float32))
    return folder / "m.ark", folder / "m.scp"


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        *(
            (f"{kind}.{form}", f"{kind}.decompressed.ark")
            for kind in ("CM", "CM2", "CM3")
            for form in ("scp", "ark")
        ),
        ("range.scp", "range.decompressed.ark"),
        ("FM.scp", "FM.ark"),
        ("text.scp", "FM.ark"),
        ("text.ark", "FM.ark"),
    ],
)
def test_every_format_is_read_as_kaldi_reads_it(shared, name, answer):
    folder = shared / "kaldi_exp/feats/formats"
    with kaldi_native_io.SequentialFloatMatrixReader(f"ark:{folder / answer}") as reader:
        expected = {key: value.copy() for key, value in reader}
    matrices = dict(read_matrices(folder / name))
    assert list(matrices) == list(expected) and len(matrices) == 2
    for key, matrix in matrices.items():
        assert matrix.dtype == np.float32 and matrix.flags.writeable
        np.testing.assert_allclose(matrix, expected[key], rtol=1e-6 if "text" in name else 0)


def test_doubles(tmp_path):
    np.testing.assert_array_equal(read_matrices(kaldi_writes(tmp_path, "DM")[1])["b"], MATRIX)


@pytest.mark.parametrize(
    ("ranges", "expected"),
    [
        ("2:4", MATRIX[2:5]),
        (":,1:2", MATRIX[:, 1:]),
        (",0:0", MATRIX[:, :1]),
        ("8:12", MATRIX[8:]),
        *((bad, None) for bad in ("8:13", "10:11", "0:1,0:3", "4:2", "-1:2", "", "a")),
    ],
)
def test_ranges(tmp_path, ranges, expected):
    _, scp = kaldi_writes(tmp_path, "FM")
    scp.write_text(f"a m.ark:2[{ranges}]\n")
    if expected is None:
        with pytest.raises(InputError, match=r"m.scp:1: a .*range"):
            read_matrices(scp)["a"]
    else:
        np.testing.assert_array_equal(read_matrices(scp)["a"], expected)


def test_kaldi_reads_what_we_write(tmp_path):
    with matrix_writer(tmp_path / "out.ark", tmp_path / "out.scp") as write:
        write("é", MATRIX.T)
        write("empty", np.zeros((0, 3)))
    with kaldi_native_io.RandomAccessFloatMatrixReader(f"scp:{tmp_path}/out.scp") as reader:
        np.testing.assert_array_equal(reader["é"], MATRIX.T)
        assert reader["empty"].size == 0


@pytest.mark.parametrize("key", ["a", "two words", ""])
def test_a_key_that_kaldi_could_not_read_leaves_no_file(tmp_path, key):
    writer = matrix_writer(tmp_path / "out.ark", tmp_path / "out.scp")
    with pytest.raises(InputError, match="key"), writer as write:
        write("a", MATRIX)
        write(key, MATRIX)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "header",
    [
        b"FM " + struct.pack("<bibi", 4, 10_000_000, 4, 80),
        b"DM " + struct.pack("<bibi", 4, 2**31 - 1, 4, 2**31 - 1),
        b"CM " + struct.pack("<ffii", 0, 1, 30_000_000, 80),
        b"CM2 " + struct.pack("<ffii", 0, 1, -5, -5),
        b"CM3 " + struct.pack("<ffii", 0, 1, 2**31 - 1, 0),
    ],
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_header_that_claims_gigabytes(tmp_path, header, pack):
    (tmp_path / "m.ark").write_bytes(pack(b"utt \0B" + header + bytes(100)))
    with pytest.raises(InputError, match=r"m\.ark: utt: .*(truncated|claims)"):
        read_matrices(tmp_path / "m.ark")


@pytest.mark.parametrize("kind", ["FM", "DM", "CM", "CM2", "CM3", "text"])
def test_damaged_archives(tmp_path, kind):
    ark, scp = kaldi_writes(tmp_path, kind)
    assert_survives_damage(ark, lambda: [dict(read_matrices(path)) for path in (scp, ark)], 150)


def test_damaged_scp_files(tmp_path):
    _, scp = kaldi_writes(tmp_path, "CM")
    scp.write_text("a m.ark:2[0:3,1:2]\nb m.ark:2\n")
    assert_survives_damage(scp, lambda: dict(read_matrices(scp)), 300)


@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_integer_vectors(tmp_path, form):
    vectors = {"a": [3, 70000, 1], "empty": [], "b": [5]}
    path = tmp_path / "ali"
    with kaldi_native_io.Int32VectorWriter(f"{form}:{path}") as writer:
        for key, vector in vectors.items():
            writer.write(key, vector)

    def read():
        return {key: ids.tolist() for key, ids in read_archive(path, read_int_vector_entry)}

    assert read() == vectors
    assert_survives_damage(path, read)
