import logging
import warnings

import av
import numpy as np
import pytest
import soundfile
from av.stream import Disposition

from lfmmi import InputError
from lfmmi.audio.formats import AUDIO_SUFFIXES
from lfmmi.audio.reading import AudioFile
from tests.audio.test_audio import encode, sweep


def read_quietly(caplog, *where):
    """The samples, and a failure if anything warns."""
    with warnings.catch_warnings(action="error"):
        samples, rate = AudioFile(*where).load()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    return samples, rate


@pytest.mark.parametrize(
    ("layouts", "default", "chosen"),
    [
        (["mono", "mono", "mono"], 1, 1),
        (["stereo", "mono"], 1, 1),
        (["mono", "stereo"], 0, 0),
        (["mono", "stereo", "stereo"], None, 1),
    ],
)
def test_the_default_track_is_read_or_else_the_widest(tmp_path, layouts, default, chosen):
    """Track k holds the constant (k + 1) / 8."""
    with av.open(str(tmp_path / "film.mkv"), "w") as file:
        tracks = [file.add_stream("pcm_s16le", rate=8000, layout=layout) for layout in layouts]
        if default is not None:
            tracks[default].disposition = Disposition.default
        for index, track in enumerate(tracks):
            channels = track.codec_context.layout.nb_channels
            values = np.full((1, 24000 * channels), 4096 * (index + 1), np.int16)
            frame = av.AudioFrame.from_ndarray(values, format="s16", layout=layouts[index])
            frame.sample_rate, frame.pts = 8000, 0
            file.mux([*track.encode(frame), *track.encode(None)])
    for start, end in [(0, 3), (2, 2.5)]:
        samples, _ = AudioFile(tmp_path / "film.mkv", start, end).load()
        np.testing.assert_array_equal(samples, np.full(int(8000 * (end - start)), (chosen + 1) / 8))


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "AIFF"])
def test_tags_that_are_not_utf8_do_not_matter(tmp_path, caplog, kind):
    with soundfile.SoundFile(path := tmp_path / "a", "w", 16000, 1, format=kind) as file:
        file.title = "Motorhead"
        file.write(sweep(1))
    assert b"Motorhead" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Motorhead", "Motörhead".encode("latin-1")))
    np.testing.assert_allclose(read_quietly(caplog, path)[0], sweep(1), atol=1e-4)


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate"),
    [
        (".ulaw", "ULAW", 8000),
        (".UL", "ULAW", 8000),
        (".alaw", "ALAW", 8000),
        (".sln", "PCM_16", 8000),
        (".sln16", "PCM_16", 16000),
        (".gsm", "GSM610", 8000),
    ],
)
def test_raw_telephone_audio_is_read_as_libsndfile_reads_it(
    tmp_path, caplog, suffix, subtype, rate
):
    path, raw = tmp_path / f"call{suffix}", {"format": "RAW", "subtype": subtype}
    soundfile.write(path, sweep(4, rate), rate, **raw)
    expected, _ = soundfile.read(path, 4 * rate, samplerate=rate, channels=1, **raw)
    samples, found_rate = read_quietly(caplog, path)
    assert found_rate == rate and suffix.lower() in AUDIO_SUFFIXES
    np.testing.assert_array_equal(samples, expected)
    segment, _ = read_quietly(caplog, path, 2, 3)
    np.testing.assert_allclose(segment, expected[2 * rate : 3 * rate], atol=0.02)


def test_raw_g722(tmp_path, caplog):
    samples, rate = read_quietly(caplog, encode(tmp_path / "call.g722", "g722", sweep(2)))
    delay = 22  # Of the codec's filters.
    assert rate == 16000 and np.abs(samples[delay:] - sweep(2)[:-delay]).mean() < 0.01


@pytest.mark.parametrize("suffix", [".ulaw", ".gsm", ".raw"])
def test_a_header_outranks_the_suffix(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a{suffix}", sweep(1), 16000, "FLOAT", format="WAV")
    samples, rate = AudioFile(path).load()
    assert rate == 16000 and np.array_equal(samples, sweep(1))


def test_raw_audio_of_no_known_encoding_is_refused(tmp_path):
    soundfile.write(path := tmp_path / "a.pcm", sweep(1), 16000, "PCM_16", format="RAW")
    with pytest.raises(InputError, match=r"a\.pcm: raw audio has no header"):
        AudioFile(path).load()


@pytest.mark.parametrize("seconds", [0.1, 4, 4.1])
def test_alac_in_caf_is_whole(tmp_path, caplog, seconds):
    path = encode(tmp_path / "a.caf", "alac", sweep(seconds))
    np.testing.assert_allclose(read_quietly(caplog, path)[0], sweep(seconds), atol=1e-4)


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mp2"), ("a.vob", "ac3"), ("a.ts", "mp2")])
def test_segments_of_intact_mpeg_are_parts_of_the_whole(tmp_path, caplog, name, codec):
    path = encode(tmp_path / name, codec, sweep(5, 48000), 48000)
    whole, rate = read_quietly(caplog, path)
    for start in (1.25, 1.75, 2.5, 3.25):
        segment, _ = read_quietly(caplog, path, start, start + 1)
        np.testing.assert_allclose(segment, whole[int(start * rate) :][:rate], atol=0.01)


def test_a_broadcast_that_gains_a_stream_is_read_to_its_end(tmp_path):
    first = encode(tmp_path / "1.ts", "mp2", sweep(12))
    later = {"start": 12, "mpegts_start_pid": "400", "tables_version": "1"}
    renumbered = encode(tmp_path / "2.ts", "mp2", sweep(2), **later)
    (path := tmp_path / "joined.ts").write_bytes(first.read_bytes() + renumbered.read_bytes())
    samples, rate = AudioFile(path).load()
    assert len(samples) / rate == pytest.approx(14, abs=0.2)


def test_pyavs_failure_to_flush_a_late_stream_is_no_error(tmp_path, monkeypatch):
    """It depends on uninitialised memory, so no file provokes it every time."""

    class Container:
        def __init__(self, real):
            self.real = real

        def __getattr__(self, name):
            return getattr(self.real, name)

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.real.close()

        def demux(self):
            yield from self.real.demux()
            raise IndexError("list index out of range")

    path, real_open = encode(tmp_path / "a.ts", "mp2", sweep(2)), av.open
    expected, _ = AudioFile(path).load()
    monkeypatch.setattr(av, "open", lambda *args, **kwargs: Container(real_open(*args, **kwargs)))
    np.testing.assert_array_equal(AudioFile(path).load()[0], expected)


@pytest.mark.parametrize("codecs", [("mp2", "aac"), ("aac", "mp2"), ("mp2", "ac3")])
def test_a_broadcast_that_changes_codec_is_refused(tmp_path, codecs):
    parts = [encode(tmp_path / f"{codec}.ts", codec, sweep(4, 48000), 48000) for codec in codecs]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    with pytest.raises(InputError, match="another codec"):
        AudioFile(path).load()
