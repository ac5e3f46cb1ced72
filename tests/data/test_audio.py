import struct
import tracemalloc

import numpy as np
import pytest
import soundfile

from lfmmi.data.audio import AudioFile, AudioPipe, read_audio, resample
from lfmmi.errors import InputError
from tests.data.makers import RATE, damaged, noise


@pytest.fixture
def wav(tmp_path):
    soundfile.write(tmp_path / "é a.wav", noise(1), RATE, "PCM_16")
    return tmp_path / "é a.wav"


def test_a_file_a_segment_and_a_pipe_give_the_written_samples(wav):
    samples, rate = read_audio(wav)
    assert rate == RATE and samples.dtype == np.float32
    np.testing.assert_array_equal(samples, noise(1))
    np.testing.assert_array_equal(AudioFile(wav, 0.25, 0.5).load()[0], samples[2000:4000])
    np.testing.assert_array_equal(AudioPipe(f"cat '{wav}'", 0.5, 1.3).load()[0], samples[4000:])
    with pytest.raises(InputError, match=r"lasts 1\.00 s"):
        AudioFile(wav, 0.5, 3).load()


def test_channels_are_averaged_unless_one_is_named(tmp_path):
    left, right = noise(0.1, 1), noise(0.1, 2)
    soundfile.write(tmp_path / "s.flac", np.stack([left, right], 1), RATE)
    np.testing.assert_array_equal(read_audio(tmp_path / "s.flac")[0], (left + right) / 2)
    np.testing.assert_array_equal(AudioFile(tmp_path / "s.flac", channel=1).load()[0], right)
    with pytest.raises(InputError, match="no channel 2"):
        AudioFile(tmp_path / "s.flac", channel=2).load()


def test_a_failure_anywhere_in_a_pipe_is_an_error(wav):
    for command in (f"cat '{wav}'; exit 3", f"(cat '{wav}'; exit 3) | cat"):
        with pytest.raises(InputError, match="status 3"):
            AudioPipe(command).load()


def test_a_fingerprint_follows_the_file(wav):
    sources = [AudioFile(wav), AudioPipe(f"cat '{wav}' | cat")]
    before = [source.fingerprint() for source in sources]
    soundfile.write(wav, noise(0.9), RATE)
    assert not {source.fingerprint() for source in sources} & set(before)


def test_a_truncated_wav_is_refused_but_a_streamed_header_is_not(wav):
    data = wav.read_bytes()
    wav.write_bytes(data[:9000])
    with pytest.raises(InputError, match=r"a\.wav: truncated"):
        read_audio(wav)
    wav.write_bytes(data[:40] + struct.pack("<I", 0xFFFFFFFF) + data[44:])
    np.testing.assert_array_equal(read_audio(wav)[0], noise(1))


def test_a_header_that_claims_gigabytes_allocates_nothing_of_the_kind(tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, noise(1), RATE)
    data = bytearray(path.read_bytes())
    data[22:26] = b"\xff" * 4  # The low 32 bits of the stream's sample count.
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"a\.flac"):
            read_audio(path)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["missing.wav", "empty.wav", "empty.raw", "nan.wav", "."])
def test_what_is_not_audio_is_named(tmp_path, name):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "empty.raw").touch()
    soundfile.write(tmp_path / "nan.wav", np.array([0, np.nan]), RATE, "FLOAT")
    with pytest.raises(InputError, match=str(tmp_path / name)):
        read_audio(tmp_path / name)


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "NIST", "OGG"])
def test_damaged_audio_is_read_or_refused_by_name(tmp_path, kind):
    path = tmp_path / "sound"
    soundfile.write(path, noise(0.3), RATE, format=kind)
    data, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        path.write_bytes(damaged(data, random))
        try:
            samples, _ = read_audio(path)
            assert samples.ndim == 1 and np.isfinite(samples).all() and len(samples) <= len(data)
        except InputError as error:
            assert str(path) in str(error)
            refused += 1
    assert refused > 20


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000, 16001, 44101])
def test_resampling_keeps_a_tone(rate):
    tone = np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate).astype(np.float32)
    found = resample(tone, rate, 16000)
    assert abs(len(found) - 1600) <= 1
    expected = np.sin(2 * np.pi * 440 * np.arange(len(found)) / 16000)
    np.testing.assert_allclose(found[50:-50], expected[50:-50], atol=0.02)


@pytest.mark.parametrize("kind", ["MP3", "OGG"])
def test_lossy_files_and_their_segments_keep_their_times(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("lfmmi.data.audio._BLOCK_SAMPLES", 20_000)
    if kind not in soundfile.available_formats():
        pytest.skip(f"this libsndfile has no {kind}")
    time = np.arange(3 * 16000) / 16000
    sweep = 0.5 * np.sin(2 * np.pi * (200 + 100 * time) * time)
    soundfile.write(tmp_path / "a", sweep, 16000, format=kind)
    for start, end in [(0, None), (0.25, 0.5), (1.5, 2.5), (2, None)]:
        samples, rate = AudioFile(tmp_path / "a", start, end).load()
        expected = sweep[int(start * rate) : end and int(end * rate)]
        assert samples.shape == expected.shape
        assert np.abs(samples - expected).mean() < 0.01
