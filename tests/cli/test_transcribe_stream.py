"""`lfmmi transcribe` on standard input, and audio that is not a path."""

import io
import json
import os
import struct
import sys
import threading
from unittest import mock

import numpy as np
import pytest
import soundfile

from lfmmi import InputError
from lfmmi.audio.live_input import LiveInput
from tests import commands
from tests.recognizer.numpy_models import RATE, recognizer, say

TALK = np.concatenate([say("AB CA"), np.zeros(2 * RATE), say("BC")])
PCM = (TALK * 32768).astype("<i2").tobytes()


def encoded(samples=TALK, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, **{"format": "WAV", **options})
    return file.getvalue()


def with_size(wav, size):
    """As a program writes it to a pipe, not knowing the size."""
    head, tag, rest = wav.partition(b"data")
    return head + tag + struct.pack("<I", size) + rest[4:]


@pytest.fixture
def piping(monkeypatch):
    """Gives the command the model of tones, and returns a function that sets its input."""

    def pipe(data):
        file = io.BytesIO(data) if isinstance(data, bytes) else data
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(file))

    with mock.patch("lfmmi.recognizer.recognizer.load", return_value=recognizer()):
        yield pipe


@pytest.mark.parametrize("container", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"])
def test_samples_are_what_libsndfile_reads(container, subtype):
    wav = encoded(np.stack([TALK, -TALK / 2], 1), format=container, subtype=subtype)
    source = LiveInput(io.BytesIO(wav), "it", None)
    expected, rate = soundfile.read(io.BytesIO(wav), dtype="float32")
    assert source.rate == rate
    np.testing.assert_array_equal(np.concatenate(list(source.blocks())), expected)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (encoded() + b"LIST" + bytes(range(256)) * 20, []),
        *((with_size(encoded(), size), []) for size in (0, 0x80000000, 0xFFFFFFFF)),
        (PCM + b"\0", [f"--sample-rate={RATE}"]),
    ],
    ids=["tags", "no size", "arecord", "ffmpeg", "raw"],
)
def test_each_sentence_is_a_line(piping, capsys, data, options):
    piping(data)
    commands.lfmmi("transcribe", "model", "-", "--stream", *options)
    assert capsys.readouterr().out == "AB CA\nBC\n"


def test_a_sentence_is_printed_while_the_pipe_is_open(piping, monkeypatch):
    reader, writer = os.pipe()
    printed, in_time, lines = threading.Event(), [], []

    def talk():
        with open(writer, "wb") as file:
            file.write(with_size(encoded(), 0xFFFFFFFF))
            file.flush()
            in_time.append(printed.wait(60))

    monkeypatch.setattr(sys, "stdout", mock.Mock(write=lines.append, flush=printed.set))
    thread = threading.Thread(target=talk)
    thread.start()
    with open(reader, "rb") as file:
        piping(file)
        commands.lfmmi("transcribe", "model", "-", "--stream", "--format=json")
    thread.join()
    assert in_time == [True]
    assert [json.loads(line)["text"] for line in lines if line] == ["AB CA", "BC"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (PCM, [], "--sample-rate"),
        (b"", [], "no audio"),
        (encoded()[:30], [], "cut off"),
        (encoded(format="FLAC"), ["--sample-rate=8000"], "ffmpeg"),
        (encoded(subtype="ULAW"), [], "uncompressed"),
        (encoded(), ["--channel=1"], "no channel 1"),
        (encoded(), ["--format=srt"], "subtitles"),
        (encoded(), ["--pause=-1"], "pause"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_remedy(piping, capsys, data, options, message):
    piping(data)
    assert message in commands.refusal(capsys, "transcribe", "model", "-", "--stream", *options)


def test_a_file_streams_too_and_standard_input_need_not(piping, capsys, tmp_path):
    (tmp_path / "talk.flac").write_bytes(encoded(format="FLAC"))
    commands.lfmmi("transcribe", "model", tmp_path / "talk.flac", "--stream", "--pause=3")
    piping(encoded(format="FLAC"))
    commands.lfmmi("transcribe", "model", "-")
    assert capsys.readouterr().out.replace(" ", "") == "ABCABC\nABCABC\n"


def test_bytes_and_open_files_are_transcribed_as_their_path_is(tmp_path):
    model, path = recognizer(), tmp_path / "talk.flac"
    path.write_bytes(encoded(format="FLAC"))
    expected = model.transcribe(path)
    with path.open("rb") as file:
        assert model.transcribe(file) == model.transcribe(path.read_bytes()) == expected
    with path.open() as file, pytest.raises(InputError, match='"rb"'):
        model.transcribe(file)
    with pytest.raises(InputError, match="frombuffer"):
        model.transcribe(PCM, sample_rate=RATE)
    with pytest.raises(InputError, match="not readable"):
        model.transcribe(b"")
