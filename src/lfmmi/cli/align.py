"""Find the times of the words and phones of known transcripts.

Leaves words.ctm, phones.ctm, textgrids/, Lhotse's supervisions.jsonl.gz, and scores.tsv, which
lists the utterances by their worst word, so that wrong transcripts come first.

examples:
  lfmmi align checkpoint=runs/mine/final.ckpt data=kaldi data.test=DIR out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt audio=talk.wav text="hello there" out_dir=aligned
"""

from pathlib import Path
from typing import Any

from lfmmi.cli.launch import launch_for_status
from lfmmi.cli.overrides import quoted
from lfmmi.errors import InputError


def main(argv: list[str]) -> int:
    return launch_for_status("align", list(map(_verbatim, argv)), __doc__, _align)


def _align(settings: dict[str, Any]) -> int:
    if (settings["audio"] is None) != (settings["text"] is None):
        raise InputError("audio and text go together. Give both, or neither and a data set.")

    from lfmmi.data.audio import AudioFile, check_exists
    from lfmmi.data.corpus import Split
    from lfmmi.data.sources.load import load_corpus
    from lfmmi.recognizer.corpus_alignment import align_split
    from lfmmi.recognizer.recognizer import load
    from lfmmi.recognizer.times import recording_names

    recognizer = load(str(settings["checkpoint"]), device=settings["device"])
    out_dir = Path(settings["out_dir"])
    if settings["audio"] is not None:
        audio = str(settings["audio"])
        check_exists(audio)
        names = recording_names([audio])
        splits = [Split("test", names, [str(settings["text"])], names, audio=[AudioFile(audio)])]
    else:
        # Any kind of features made from audio keeps a feats.scp from choosing the utterances.
        corpus = load_corpus(
            settings["data"], cache_dir=out_dir / "cache", splits=("test",), feature_kind="fbank"
        )
        splits = list(corpus.tests.values())
    if not splits:
        raise InputError("There is nothing to align. Set data.test, or audio and text.")
    folders = [out_dir / split.name if len(splits) > 1 else out_dir for split in splits]
    failures = sum(align_split(recognizer, *pair) for pair in zip(splits, folders, strict=True))
    return int(failures > 0)


def _verbatim(argument: str) -> str:
    """Keep Hydra from reading a transcript such as `[noise] yes [laugh]`, `true` or `1.50`."""
    key, _, text = argument.partition("=")
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return f"text={quoted(text)}" if key == "text" and not is_quoted else argument
