"""Synthetic speech in the layouts of AN4 and LibriSpeech."""

import gzip

import numpy as np
import soundfile

from lfmmi.data.sources.corpora.digits import LEXICON
from lfmmi.data.sources.corpora.librispeech import LMS
from lfmmi.data.sources.corpora.synthesiser import SAMPLE_RATE, Voice, speak

_ARPA = "\n".join(
    [
        *("\\data\\", "ngram 1=12", "", "\\1-grams:", "-99 <s>"),
        *(f"-1.0414 {word}" for word in ["</s>", *LEXICON]),
        *("", "\\end\\", ""),
    ]
)
_LEXICON = "".join(f"{word}  {ways[0]}\n" for word, ways in LEXICON.items())


def _utter(path, random):
    words = random.choice(list(LEXICON), 2).tolist()
    samples, _ = speak([LEXICON[word][0].split() for word in words], Voice.draw(random), random)
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE)
    return " ".join(words)


def write_an4(root):
    random = np.random.default_rng(0)
    (root / "etc").mkdir(parents=True)
    for name, pattern in (("train", "<s> {} </s> ({})\n"), ("test", "{} ({})\n")):
        stems = [f"{name}_clstk/sp{name}/an{n}-sp{name}-b" for n in range(3)]
        lines = [
            pattern.format(_utter(root / "wav" / f"{stem}.wav", random), stem.split("/")[-1])
            for stem in stems
        ]
        (root / "etc" / f"an4_{name}.fileids").write_text("\n".join(stems))
        (root / "etc" / f"an4_{name}.transcription").write_text("".join(lines))
    (root / "etc" / "an4.dic").write_text(_LEXICON)
    (root / "etc" / "an4.lm").write_text(_ARPA)
    return root


def write_librispeech(root, parts, utterances=3):
    """Write the parts and `lm/` under `root`. Returns each id's transcript."""
    random, texts = np.random.default_rng(0), {}
    for speaker, part in enumerate(parts, 100):
        folder = root / part / str(speaker) / "7"
        keys = [f"{speaker}-7-{number:04d}" for number in range(utterances)]
        texts |= {key: _utter(folder / f"{key}.flac", random) for key in keys}
        (folder / f"{speaker}-7.trans.txt").write_text("".join(f"{k} {texts[k]}\n" for k in keys))
    (root / "lm").mkdir()
    (root / "lm" / "librispeech-lexicon.txt").write_text(_LEXICON)
    (root / "lm" / LMS[0]).write_bytes(gzip.compress(_ARPA.encode()))
    return texts
