"""Write the corpora that the default settings are tried on, as Kaldi directories.

    python -m benchmarks.corpora prompts core-sounds-en.txt.gz en_US_f_Allison OUT
    python -m benchmarks.corpora words AN4 an4_chain.ckpt OUT

`prompts` takes a transcript file and a voice of Debian's asterisk-core-sounds packages, with the
text as it is. `words` aligns AN4's training set, and cuts out its commoner words, other than the
letters, as closely trimmed recordings at 8 kHz. A tenth of the utterances go to OUT/test.
"""

import argparse
import zlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import soundfile

import lfmmi
from lfmmi.audio.resampling import resample
from lfmmi.data.sources.load import load_corpus
from lfmmi.files.atomic import write_text
from lfmmi.files.text import read_lines

RATE = 8000
LEAST_COUNT = 30
MARGIN_SECONDS = 0.03


class Utterance(NamedTuple):
    id: str
    audio: Path
    text: str
    speaker: str


def prompts(transcripts: Path, voice: Path) -> Iterator[Utterance]:
    # A prompt that is listed twice keeps its last text.
    texts = dict(line.partition(":")[::2] for _, line in read_lines(transcripts))
    for name, text in texts.items():
        if (audio := voice / f"{name}.wav").is_file():
            yield Utterance(name.replace("/", "_"), audio, text.strip(), voice.name)


def words(root: Path, checkpoint: Path, out: Path) -> Iterator[Utterance]:
    options = {"kind": "an4", "root": root, "val_fraction": 0}
    split = load_corpus(options, cache_dir=out, splits=["train"]).train
    counts = Counter(word for text in split.texts for word in text.split())
    recognizer = lfmmi.load(checkpoint)
    out.mkdir(parents=True, exist_ok=True)
    for row, text in enumerate(split.texts):
        samples, rate = split.audio[row].load()
        narrow = resample(samples, rate, RATE)
        for place, word in enumerate(recognizer.align(samples, text, sample_rate=rate).words):
            if len(word.label) > 1 and counts[word.label] >= LEAST_COUNT:
                key = f"{split.ids[row]}-{place}"
                start, end = max(word.start - MARGIN_SECONDS, 0), word.end + MARGIN_SECONDS
                soundfile.write(
                    out / f"{key}.wav", narrow[int(start * RATE) : int(end * RATE)], RATE
                )
                yield Utterance(key, out / f"{key}.wav", word.label, split.speakers[row])


def write(utterances: list[Utterance], out: Path) -> None:
    for name in ("train", "test"):
        part = [u for u in utterances if (zlib.crc32(u.id.encode()) % 10 == 0) == (name == "test")]
        for file, field in (("wav.scp", "audio"), ("text", "text"), ("utt2spk", "speaker")):
            write_text(out / name / file, "".join(f"{u.id} {getattr(u, field)}\n" for u in part))
        minutes = sum(soundfile.info(utterance.audio).duration for utterance in part) / 60
        print(f"{out / name}: {len(part)} utterances, {minutes:.1f} minutes")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["prompts", "words"])
    parser.add_argument("sources", nargs=2, type=lambda path: Path(path).absolute())
    parser.add_argument("out", type=lambda path: Path(path).absolute())
    args = parser.parse_args()
    if args.kind == "prompts":
        write(list(prompts(*args.sources)), args.out)
    else:
        write(list(words(*args.sources, args.out / "wav")), args.out)


if __name__ == "__main__":
    main()
