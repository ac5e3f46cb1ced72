import io
import os
import threading
from unittest import mock

import numpy as np
import pytest
import soundfile

from lfmmi.audio import recording
from lfmmi.audio.recording import Recording
from lfmmi.errors import InputError

RATE = 4000


def pieces(audio, rate):
    return [(*piece, RATE) for piece in Recording(audio, rate).pieces()]


def noise(seconds, level=1e-3):
    return level * np.random.default_rng(0).standard_normal(round(seconds * RATE))


def speech(seconds, level=0.3):
    """Noise that swells three times a second."""
    times = np.arange(round(seconds * RATE)) / RATE
    return noise(seconds, level) * (1 + 0.6 * np.sin(6 * np.pi * times))


def spans(*parts):
    found = pieces(np.concatenate(parts), RATE)
    return [(round(start, 2), round(start + len(part) / RATE, 2)) for start, part, _ in found]


def test_a_short_recording_stays_whole():
    assert spans(noise(3), speech(5), np.zeros(RATE // 2), speech(5.01)) == [(0, 13.51)]


@pytest.mark.parametrize("seconds", [1, 30])
@pytest.mark.parametrize("level", [0, 0.1])
def test_silence_and_steady_noise_are_not_decoded(seconds, level):
    assert spans(noise(seconds, level) + 0.01) == []


def test_long_digital_silence_is_left_out_of_a_short_recording():
    assert spans(np.zeros(RATE), speech(2), np.zeros(2 * RATE)) == [(1, 3)]


def test_a_long_recording_is_cut_at_its_best_pauses_and_loses_long_ones():
    found = spans(speech(8), noise(0.3), speech(4), noise(0.6), speech(9.1), noise(5), speech(4))
    assert found == [(0, 12.6), (12.6, 22.2), (26.8, 31)]


def test_a_new_voice_or_background_starts_a_piece():
    found = spans(speech(4), noise(0.8), speech(4.2, 0.05), noise(13))
    assert [start for start, _ in found] == [0, 4.4]
    wide = 16000
    rng, parts = np.random.default_rng(0), []
    for level in (1e-3, 5e-3, 1e-3) * 4:
        parts.append(level * rng.standard_normal(2 * wide))
        parts[-1][wide // 4 : -wide // 4] += np.tile(speech(0.75), 8)
    starts = [start for start, _ in Recording(np.concatenate(parts), wide).pieces()]
    assert starts == pytest.approx([0, 2, 4, 8, 10, 14, 16, 20, 22], abs=0.04)


@pytest.mark.parametrize("seed", range(10))
def test_no_speech_is_lost_however_quiet(seed):
    rng = np.random.default_rng(seed)
    parts, spoken, now = [], [], 0
    for _ in range(8):
        parts += [speech(rng.uniform(0.3, 30), 10 ** rng.uniform(-2.5, -0.5))]
        spoken += [np.arange(now, now + len(parts[-1]))]
        parts += [noise(rng.uniform(0, 3), rng.choice([0, 1e-4]))]
        now += len(parts[-2]) + len(parts[-1])
    decoded = np.zeros(now, int)
    for start, part, _ in pieces(np.concatenate(parts), RATE):
        assert len(part) <= 20 * RATE
        decoded[round(start * RATE) :][: len(part)] += 1
    assert (decoded[np.concatenate(spoken)] == 1).all()


def test_a_file_gives_the_pieces_of_its_array_whatever_its_name(tmp_path):
    samples = np.concatenate([speech(25), noise(2), speech(3.013)]).astype(np.float32)
    soundfile.write(tmp_path / "a.raw", samples, RATE, "FLOAT", format="WAV")
    for read, cut in zip(pieces(tmp_path / "a.raw", None), pieces(samples, RATE), strict=True):
        assert read[0] == cut[0] and np.array_equal(read[1], cut[1])


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (["a.wav", "b.wav"], None, "one per call"),
        ([[0.0], [0.0, 0.0]], RATE, "one per call"),
        ([0.0], "8000", "its rate"),
    ],
)
def test_what_is_not_one_recording(audio, rate, message):
    with pytest.raises(InputError, match=message):
        list(pieces(audio, rate))


@pytest.mark.parametrize(("kept_bytes", "decodings"), [(32 << 20, 1), (1 << 20, 2)])
def test_a_file_is_decoded_again_only_if_it_is_too_long_to_keep(
    tmp_path, monkeypatch, kept_bytes, decodings
):
    random = np.random.default_rng(0)
    samples = np.repeat(random.uniform(0, 0.2, 500), 800) * random.uniform(-1, 1, 400_000)
    soundfile.write(tmp_path / "a.wav", samples, 8000, "FLOAT")
    decode = mock.Mock(wraps=recording.decode_blocks)
    monkeypatch.setattr(recording, "decode_blocks", decode)
    monkeypatch.setattr(recording, "_MAX_KEPT_BYTES", kept_bytes)
    pieces = [piece for _, piece in Recording(tmp_path / "a.wav").pieces()]
    assert len(pieces) > 2 and decode.call_count == decodings
    np.testing.assert_array_equal(np.concatenate(pieces), samples.astype(np.float32))


def test_a_named_pipe_is_read_once(tmp_path, monkeypatch):
    soundfile.write(file := io.BytesIO(), np.linspace(0, 1, 9000), 8000, "FLOAT", format="WAV")
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[file.getvalue()], daemon=True).start()
    monkeypatch.setattr(recording, "_MAX_KEPT_BYTES", 0)
    np.testing.assert_allclose(Recording(pipe).samples(), np.linspace(0, 1, 9000), atol=1e-7)
