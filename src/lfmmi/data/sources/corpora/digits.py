"""`data=digits`: synthetic connected digits, so that a first run needs no download.

They are written once, as WAV files and a Lhotse manifest, and then read like any other corpus.
"""

import json
import logging
import zlib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lfmmi.data.corpus import Corpus, Split
from lfmmi.data.sources.corpora.synthesiser import SAMPLE_RATE, Voice, speak
from lfmmi.data.sources.lhotse.manifests import read_manifests
from lfmmi.data.sources.request import Request
from lfmmi.errors import InputError
from lfmmi.files.atomic import atomic_path, write_text
from lfmmi.files.cache import locked
from lfmmi.files.text import read_lines
from lfmmi.support.progress import Advance, progress
from lfmmi.support.settings import check_integer, configured

logger = logging.getLogger(__name__)

LEXICON = {
    "ZERO": ["Z IH R OW", "Z IY R OW"],
    "ONE": ["W AH N"],
    "TWO": ["T UW"],
    "THREE": ["TH R IY"],
    "FOUR": ["F AO R"],
    "FIVE": ["F AY V"],
    "SIX": ["S IH K S"],
    "SEVEN": ["S EH V AH N"],
    "EIGHT": ["EY T"],
    "NINE": ["N AY N"],
}
# Raise it whenever the audio or the text would change.
_VERSION = 1
_UTTERANCES_PER_VOICE = 6


@dataclass(frozen=True)
class DigitsOptions:
    train_utterances: int = 270
    test_utterances: int = 90


def load_digits(options: dict[str, Any], request: Request) -> Corpus:
    given = configured(DigitsOptions, "data", options)
    folder = request.cache_dir.absolute() / f"digits-v{_VERSION}"
    splits = {}
    for name, size in (("train", given.train_utterances), ("test", given.test_utterances)):
        check_integer(f"data.{name}_utterances", size, 1, 1_000_000)
        if name in request.splits:
            manifest = folder / f"{name}-{size}" / "cuts.jsonl"
            with locked(manifest.parent):
                if not manifest.exists():
                    logger.info("Synthesising %d %s utterances in %s", size, name, manifest.parent)
                    with progress("Synthesising", size, "utterances") as advance:
                        _write_split(name, size, manifest, advance)
            splits[name] = read_manifests(name, manifest, request)
    lexicon = folder / "lexicon.txt"
    if not lexicon.exists():
        with atomic_path(lexicon) as partial:
            lines = (f"{word} {phones}\n" for word, ways in LEXICON.items() for phones in ways)
            partial.write_text("".join(lines))
    return Corpus(train=splits.pop("train", None), tests=splits, lexicon=lexicon)


def word_times(split: Split) -> dict[str, list[tuple[str, float, float]]]:
    """Each utterance's true (word, start, end), in seconds."""
    table = audio_folder(split) / "words.ctm"
    times = defaultdict(list)
    for _, line in read_lines(table):
        key, _channel, start, duration, word = line.split()
        times[key].append((word, float(start), round(float(start) + float(duration), 2)))
    return {key: times[key] for key in split.ids}


def audio_folder(split: Split) -> Path:
    """The folder that holds `<id>.wav` for each utterance of the split."""
    return Path(split.origin(0).rpartition(":")[0]).parent


def _write_split(name: str, size: int, manifest: Path, advance: Advance) -> None:
    import soundfile

    cuts, ctm = [], []
    for number in range(size):
        speaker = f"{name}-voice{number // _UTTERANCES_PER_VOICE:02d}"
        key = f"{speaker}-{number % _UTTERANCES_PER_VOICE}"
        voice = Voice.draw(np.random.default_rng(zlib.crc32(speaker.encode())))
        random = np.random.default_rng(zlib.crc32(key.encode()))
        words = random.choice(list(LEXICON), random.integers(1, 8)).tolist()
        pronunciations = [random.choice(LEXICON[word]).split() for word in words]
        samples, times = speak(pronunciations, voice, random)
        path = manifest.with_name(f"{key}.wav")
        try:
            path.parent.mkdir(exist_ok=True)
            soundfile.write(path, samples, SAMPLE_RATE, "PCM_16")
        except (OSError, soundfile.SoundFileError) as error:
            raise InputError(f"{path}: cannot be written ({error}). Check the space.") from None
        cuts.append(json.dumps(_cut(key, speaker, " ".join(words), len(samples))) + "\n")
        for word, (start, end) in zip(words, times, strict=True):
            ctm.append(f"{key} 1 {start:.2f} {end - start:.2f} {word}\n")
        advance(1)
    # The manifest is written last, since its presence means that the rest is complete.
    write_text(manifest.with_name("words.ctm"), "".join(ctm))
    write_text(manifest, "".join(cuts))


def _cut(key: str, speaker: str, text: str, num_samples: int) -> dict[str, Any]:
    from lhotse import AudioSource, Recording, SupervisionSegment

    duration = num_samples / SAMPLE_RATE
    # A relative path lets the run's folder move.
    source = AudioSource("file", [0], f"{key}.wav")
    cut = Recording(key, [source], SAMPLE_RATE, num_samples, duration).to_cut()
    cut.supervisions = [SupervisionSegment(key, key, 0, duration, text=text, speaker=speaker)]
    return cut.to_dict()
