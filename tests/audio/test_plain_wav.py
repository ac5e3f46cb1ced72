import io

import numpy as np
import pytest
import soundfile

from lfmmi.audio import ffmpeg
from lfmmi.audio.plain_wav import plain_wav_blocks
from lfmmi.audio.reading import decode
from lfmmi.errors import InputError

RATE = 16_000


def wav(seconds, subtype="PCM_16", channels=1):
    samples = np.random.default_rng(0).integers(-32768, 32768, (seconds * RATE, channels), np.int16)
    file = io.BytesIO()
    soundfile.write(file, samples, RATE, subtype, format="WAV")
    return file.getvalue()


def outcome(data, start=0.0, end=None):
    try:
        samples, rate = decode(io.BytesIO(data), "a.wav", start, end)
    except InputError as error:
        return str(error)
    return samples.dtype, samples.shape, samples.tobytes(), rate


@pytest.mark.parametrize(
    ("start", "end"), [(0, None), (0, 5), (0.3, 0.4), (2.00003, 4.5), (3, None)]
)
def test_its_samples_are_ffmpegs(start, end, monkeypatch):
    data = wav(5)
    assert plain_wav_blocks(io.BytesIO(data), start, end) is not None
    found = outcome(data, start, end)
    monkeypatch.setattr(ffmpeg, "plain_wav_blocks", lambda *_: None)
    assert found == outcome(data, start, end)


def test_anything_unusual_is_left_to_ffmpeg():
    plain = wav(1)
    for data in (
        b"",
        plain[:44],
        plain[:-2],
        plain * 2,
        wav(0),
        wav(1, "PCM_24"),
        wav(1, channels=2),
    ):
        assert plain_wav_blocks(io.BytesIO(data), 0, None) is None
    for start, end in ((0, 1.2), (-1, 0.5), (0.5, 0.5), (2, None)):
        assert plain_wav_blocks(io.BytesIO(plain), start, end) is None
