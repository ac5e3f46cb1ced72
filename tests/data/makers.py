"""Small corpora for the data tests."""

import json
from dataclasses import fields

import numpy as np
import soundfile

from lfmmi.data.datamodule import SpeechDataModule
from lfmmi.data.model_inputs import ModelInputs
from lfmmi.data.sources.load import load_corpus
from lfmmi.lang.lang import Lang

RATE = 8000


def noise(seconds, seed=0, rate=RATE):
    """Noise that swells, on the grid of 16-bit audio."""
    size = round(seconds * rate)
    samples = np.random.default_rng(seed).uniform(-0.5, 0.5, size) * np.linspace(0.02, 1, size)
    return ((samples * 32768).astype(np.int16) / 32768).astype(np.float32)


def cut(folder, key, text, seconds=0.5, *, rate=RATE, speaker=None):
    """Write `<key>.wav` and return its cut, spelt as Lhotse spells it."""
    path = folder / f"{key}.wav"
    samples = noise(seconds, seed=list(key.encode()), rate=rate)
    soundfile.write(path, samples, rate, "PCM_16")
    span = {"id": key, "start": 0, "duration": len(samples) / rate, "channel": 0}
    recording = {
        "id": key,
        "sources": [{"type": "file", "channels": [0], "source": str(path)}],
        "sampling_rate": rate,
        "num_samples": len(samples),
        "duration": span["duration"],
        "channel_ids": [0],
    }
    supervision = span | {"recording_id": key, "text": text, "speaker": speaker}
    return span | {"supervisions": [supervision], "recording": recording, "type": "MonoCut"}


def many_cuts(folder, count):
    return [cut(folder, f"u{n:02d}", "ab ba"[: 1 + n % 5], 0.4 + 0.01 * n) for n in range(count)]


def manifest(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def corpus_of(folder, train, test=None, **options):
    options = {"kind": "lhotse", "val_fraction": 0, **options}
    options["train"] = manifest(folder / "train.jsonl", train)
    if test is not None:
        options["test"] = manifest(folder / "test.jsonl", test)
    return load_corpus(options, cache_dir=folder / "cache")


def module_of(corpus, folder, lang=None, **arguments):
    lang = lang or Lang.build(corpus.train.texts, mmi=False)
    of_model = arguments.keys() & {field.name for field in fields(ModelInputs)}
    inputs = {"supervision": "targets"} | {key: arguments.pop(key) for key in of_model}
    arguments = {"cache_dir": folder / "cache", **arguments}
    return SpeechDataModule(corpus, ModelInputs(lang=lang, **inputs), **arguments)


def by_id(batches):
    """Each utterance's unpadded features, filler left out."""
    pairs = [
        (key, matrix[:length].numpy())
        for batch in batches
        if not batch.filler
        for key, matrix, length in zip(batch.ids, batch.features, batch.lengths, strict=True)
    ]
    assert len(dict(pairs)) == len(pairs), "an utterance came twice"
    return dict(pairs)


def damaged(data, random):
    """The bytes cut short, or with a few of them changed, often in the header."""
    if random.random() < 0.3:
        return data[: random.integers(len(data))]
    changed = bytearray(data)
    reach = len(data) if random.random() < 0.5 else min(64, len(data))
    for place in random.integers(reach, size=random.integers(1, 5)):
        changed[place] = random.choice([0, 0x7F, 0xFF, *b"019-e.", random.integers(256)])
    return bytes(changed)
