import os
import struct
import sys
import tracemalloc

import av
import numpy as np
import pytest
import soundfile

from lfmmi.audio.ffmpeg import decode_blocks
from lfmmi.audio.reading import AudioFile, AudioPipe
from lfmmi.audio.resampling import resample
from lfmmi.errors import InputError
from tests.data.makers import RATE, damaged, noise


@pytest.fixture
def wav(tmp_path):
    soundfile.write(tmp_path / "é a.wav", noise(1), RATE, "PCM_16")
    return tmp_path / "é a.wav"


def test_a_file_a_segment_and_a_pipe_give_the_written_samples(wav):
    samples, rate = AudioFile(wav).load()
    assert rate == RATE and samples.dtype == np.float32
    np.testing.assert_array_equal(samples, noise(1))
    np.testing.assert_array_equal(AudioFile(wav, 0.25, 0.5).load()[0], samples[2000:4000])
    np.testing.assert_array_equal(AudioPipe(f"cat '{wav}'", 0.5, 1.3).load()[0], samples[4000:])
    with pytest.raises(InputError, match=r"lasts 1\.00 s"):
        AudioFile(wav, 0.5, 3).load()


def test_channels_are_averaged_unless_one_is_named(tmp_path):
    left, right = noise(0.1, 1), noise(0.1, 2)
    soundfile.write(tmp_path / "s.flac", np.stack([left, right], 1), RATE)
    np.testing.assert_array_equal(AudioFile(tmp_path / "s.flac").load()[0], (left + right) / 2)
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
        AudioFile(wav).load()
    wav.write_bytes(data[:40] + struct.pack("<I", 0xFFFFFFFF) + data[44:])
    np.testing.assert_array_equal(AudioFile(wav).load()[0], noise(1))


def test_a_header_that_claims_gigabytes_allocates_nothing_of_the_kind(tmp_path):
    path = tmp_path / "a.flac"
    soundfile.write(path, noise(1), RATE)
    data = bytearray(path.read_bytes())
    data[22:26] = b"\xff" * 4  # The low 32 bits of the stream's sample count.
    path.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"a\.flac"):
            AudioFile(path).load()
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["missing.wav", "empty.wav", "empty.raw", "nan.wav", "."])
def test_what_is_not_audio_is_named(tmp_path, name):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "empty.raw").touch()
    soundfile.write(tmp_path / "nan.wav", np.array([0, np.nan]), RATE, "FLOAT")
    with pytest.raises(InputError, match=str(tmp_path / name)):
        AudioFile(tmp_path / name).load()


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "NIST", "OGG"])
def test_damaged_audio_is_read_or_refused_by_name(tmp_path, kind):
    path = tmp_path / "sound"
    soundfile.write(path, noise(0.3), RATE, format=kind)
    data, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(200):
        path.write_bytes(damaged(data, random))
        try:
            samples, _ = AudioFile(path).load()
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
def test_lossy_files_and_their_segments_keep_their_times(tmp_path, kind):
    if kind not in soundfile.available_formats():
        pytest.skip(f"this libsndfile has no {kind}")
    time = np.arange(3 * 16000) / 16000
    sweep = 0.5 * np.sin(2 * np.pi * (200 + 100 * time) * time)
    soundfile.write(tmp_path / "a", sweep, 16000, format=kind)
    for start, end in [(0, None), (0.25, 0.5), (1.5, 2.5), (2, None)]:
        samples, rate = AudioFile(tmp_path / "a", start, end).load()
        expected = sweep[int(start * rate) : end and int(end * rate)]
        assert len(samples) == len(expected)
        assert np.abs(samples - expected).mean() < 0.01


def sweep(seconds, rate=16000):
    time = np.arange(round(seconds * rate)) / rate
    return (0.5 * np.sin(2 * np.pi * (200 + 30 * time) * time)).astype(np.float32)


def encode(path, codec, samples, rate=16000, start=0.0, picture=False, **options):
    with av.open(str(path), "w", options=options) as file:
        sound = file.add_stream(codec, rate=rate, layout="mono")
        if picture:
            video = file.add_stream("mpeg4", rate=1, width=16, height=16)
            for _ in range(6):
                black = np.zeros((16, 16, 3), np.uint8)
                file.mux(video.encode(av.VideoFrame.from_ndarray(black, format="rgb24")))
            file.mux(video.encode(None))
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, round(start * rate)
        file.mux([*sound.encode(frame), *sound.encode(None)])
    return path


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *(("WAV", each) for each in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "DOUBLE", "ULAW")),
        *[("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("NIST", "ALAW"), ("WAVEX", "FLOAT")],
    ],
)
def test_lossless_samples_are_those_of_libsndfile(tmp_path, kind, subtype):
    path, random = tmp_path / "a", np.random.default_rng(0)
    channels = 10 if kind == "WAVEX" else 2
    soundfile.write(path, random.uniform(-1, 1, (12 * RATE, channels)), RATE, subtype, format=kind)
    expected = soundfile.read(path, dtype="float32")[0][:, 1]
    np.testing.assert_array_equal(AudioFile(path, channel=1).load()[0], expected)
    for first, last in np.sort(random.integers(0, len(expected), (4, 2))):
        found = AudioFile(path, first / RATE, last / RATE, 1).load()[0]
        np.testing.assert_array_equal(found, expected[first:last])


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.m4a", "aac"), ("a.webm", "libopus"), ("a.opus", "libopus"), ("a.mp3", "libmp3lame")],
)
def test_compressed_files_are_read_whole_or_refused(tmp_path, name, codec):
    options = {"movflags": "faststart"} if codec == "aac" else {}
    path = tmp_path / name
    if codec == "libmp3lame":  # PyAV 19.2 writes too short an encoder delay into an MP3's header.
        soundfile.write(path, sweep(4), 16000, bitrate_mode="CONSTANT", compression_level=0.5)
    else:
        encode(path, codec, sweep(4), **options)
    samples, rate = AudioFile(path).load()
    assert np.abs(samples[: 4 * rate] - sweep(4, rate)).mean() < 0.02
    assert len(AudioFile(path, 2, 3).load()[0]) == rate
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(InputError, match=f"{name}: truncated"):
        AudioFile(path).load()


@pytest.mark.parametrize("kind", ["NIST", "AIFF", "AU", "RF64", "OGG", "FLAC"])
def test_a_file_cut_short_is_refused(tmp_path, kind):
    soundfile.write(path := tmp_path / "cut", noise(5), RATE, format=kind)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(InputError, match="cut: "):
        AudioFile(path).load()


def test_the_sound_of_a_video_keeps_the_pictures_clock(tmp_path):
    path = encode(tmp_path / "a.mkv", "flac", sweep(2), start=1.5, picture=True)
    samples, rate = AudioFile(path).load()
    assert not samples[: 3 * rate // 2].any()
    np.testing.assert_allclose(samples[3 * rate // 2 :], sweep(2), atol=1e-4)


def test_joined_files_are_read_to_the_end_or_named(tmp_path, caplog):
    parts = [encode(tmp_path / f"{r}.mp3", "libmp3lame", sweep(2, r), r) for r in (16000, 22050)]
    (joined := tmp_path / "joined").write_bytes(b"".join(each.read_bytes() for each in parts))
    samples, rate = AudioFile(joined).load()
    assert 4 <= len(samples) / rate < 4.4
    for seconds in (2, 0.4):
        soundfile.write(joined, noise(seconds), RATE, format="WAV")
        joined.write_bytes(joined.read_bytes() * 2)
        with pytest.raises(InputError, match="joined end to end"):
            AudioFile(joined).load()
    soundfile.write(joined, noise(2), RATE, format="AIFF")
    joined.write_bytes(joined.read_bytes() * 2)
    AudioFile(joined).load()
    assert "bytes follow its 2.00 s" in caplog.text


@pytest.mark.parametrize("quiet_first", [False, True])
def test_an_mp3_that_states_no_length_is_read_to_its_end(tmp_path, quiet_first):
    parts = [noise(2), np.zeros(2 * RATE)][:: -1 if quiet_first else 1]
    soundfile.write(path := tmp_path / "a.mp3", np.concatenate(parts), RATE)
    data = path.read_bytes()
    path.write_bytes(data[data.index(data[:2], 100) :])  # Without the Xing frame.
    assert 4 <= len(AudioFile(path).load()[0]) / RATE < 4.4


def test_a_wav_whose_sizes_are_zero_is_read(wav):
    data = wav.read_bytes()
    wav.write_bytes(data[:4] + bytes(4) + data[8:40] + bytes(4) + data[44:])
    for audio in (AudioFile(wav), AudioPipe(f"cat '{wav}'")):
        np.testing.assert_array_equal(audio.load()[0], noise(1))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
def test_a_big_endian_wav_gives_the_written_samples(tmp_path, subtype):
    soundfile.write(tmp_path / "a.wav", noise(1), RATE, subtype, endian="BIG")
    np.testing.assert_array_equal(AudioFile(tmp_path / "a.wav").load()[0], noise(1))


@pytest.mark.parametrize("subtype", ["PCM_16", "MS_ADPCM"])
def test_a_segment_does_not_depend_on_the_headers_byte_rate(tmp_path, subtype):
    soundfile.write(path := tmp_path / "a.wav", noise(4), RATE, subtype)
    data = path.read_bytes()
    path.write_bytes(data[:28] + struct.pack("<I", RATE) + data[32:])
    np.testing.assert_array_equal(
        AudioFile(path, 2, 3).load()[0], AudioFile(path).load()[0][2 * RATE : 3 * RATE]
    )


def test_channels_that_cancel_are_not_averaged(tmp_path):
    soundfile.write(tmp_path / "s.flac", np.stack([-0.9 * noise(1), noise(1)], 1), RATE)
    np.testing.assert_array_equal(AudioFile(tmp_path / "s.flac").load()[0], noise(1))


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("b.wav", noise(1), RATE)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile b.wav\n")
    with pytest.raises(InputError, match="not readable"):
        AudioFile("list.wav").load()


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_reading_starts_no_thread_that_a_forked_worker_would_wait_for(tmp_path, name):
    soundfile.write(tmp_path / name, np.zeros(200_000), 16_000, subtype="PCM_24")
    before = set(os.listdir("/proc/self/task"))
    with (tmp_path / name).open("rb") as file:
        during = [set(os.listdir("/proc/self/task")) for _ in decode_blocks(file, name)]
    assert len(during) > 2 and all(each <= before for each in during)
