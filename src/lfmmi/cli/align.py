"""Find the times of the words and phones of known transcripts.

The text may be as it is written, of any length, and need not be quite what was said.

Leaves words.ctm, phones.ctm, textgrids/, subtitles/, Lhotse's supervisions.jsonl.gz,
mismatches.tsv, and scores.tsv, which lists the utterances by their worst word.

examples:
  lfmmi align checkpoint=runs/mine/final.ckpt audio=book.m4a text_file=book.txt out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt audio=talk.wav text="hello there" out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt data=folder data.test=DIR out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt data=kaldi data.test=DIR out_dir=aligned
"""

from pathlib import Path
from typing import Any

from lfmmi.cli.hydra.launch import launch_for_status
from lfmmi.cli.hydra.overrides import quoted
from lfmmi.errors import InputError
from lfmmi.support.settings import check_flag, check_integer, check_number


def main(argv: list[str]) -> int:
    return launch_for_status("align", list(map(_verbatim, argv)), __doc__, _align)


def _align(settings: dict[str, Any]) -> int:
    audio, text, text_file = (_string(settings[key]) for key in ("audio", "text", "text_file"))
    if (text is not None) + (text_file is not None) != (audio is not None):
        raise InputError(
            "audio goes with either text or text_file. Give it and one of them, or a data set."
        )
    if settings["channel"] is not None:
        check_integer("channel", settings["channel"], 0)
        if audio is None:
            raise InputError("channel goes with audio. A data set names its own channels.")
    check_flag("cuts", settings["cuts"])
    check_number("min_score", settings["min_score"], -1000, 0)
    options = _options(settings)

    from lfmmi.audio.reading import AudioFile, check_exists
    from lfmmi.data.columns import Mapped
    from lfmmi.data.corpus import Split
    from lfmmi.data.sources.load import load_corpus
    from lfmmi.formats.times import recording_names
    from lfmmi.recognizer.recognizer import load
    from lfmmi.runs.alignment.corpus import align_split
    from lfmmi.text.normalize import normalize_text
    from lfmmi.text.transcripts import read_transcript

    def prepared(text: str) -> str:
        normalize = settings["data"].get("normalize_text")
        return "\n".join(map(normalize_text, text.split("\n"))) if normalize else text

    recognizer = load(str(settings["checkpoint"]), device=settings["device"])
    recognizer.align([0.0], "", sample_rate=16000, **options)  # Such a fault is no utterance's.
    out_dir = Path(settings["out_dir"])
    options["cuts_min_score"] = settings["min_score"] if settings["cuts"] else None
    if audio is not None:
        check_exists(audio)
        text = prepared(str(text) if text_file is None else read_transcript(text_file))
        if text_file is not None and not text.strip():
            raise InputError(f"{text_file}: holds no text. Give the recording's transcript.")
        names, source = recording_names([audio]), AudioFile(audio, channel=settings["channel"])
        split = Split("test", names, [" ".join(text.split())], names, audio=[source])
        return align_split(recognizer, split, out_dir, texts=[text], **options)
    # Any kind of features made from audio keeps a feats.scp from choosing the utterances.
    corpus = load_corpus(
        settings["data"], cache_dir=out_dir / "cache", splits=("test",), feature_kind="fbank"
    )
    if not corpus.tests:
        raise InputError("There is nothing to align. Set data.test, or audio and text_file.")
    failures = 0
    for split in corpus.tests.values():
        if settings["data"]["kind"] == "folder":
            texts = Mapped(lambda path: prepared(read_transcript(path)), split.origins or ())
            options |= {"texts": texts, "subfolders": True}
        folder = out_dir / split.name if len(corpus.tests) > 1 else out_dir
        failures += align_split(recognizer, split, folder, **options)
    return int(failures > 0)


def _options(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of `Recognizer.align`."""
    lang = dict(settings["lang"])
    options = {key: _string(lang.pop(key, None)) for key in ("lexicon", "unknown_word")}
    flags = {"g2p": lang.pop("g2p", False), "forced": settings["forced"]}
    check_flag("lang.g2p", flags["g2p"])
    if flags["forced"] is not None:
        check_flag("forced", flags["forced"])
    elif settings["text_file"] is not None or settings["data"]["kind"] == "folder":
        flags["forced"] = False  # These are texts as people wrote them, however short.
    if lang:
        raise InputError(f"lang.{min(lang)} is fixed by the checkpoint. Drop it.")
    if options["unknown_word"] == "auto":
        options["unknown_word"] = None
    return options | flags | {"language": str(settings["language"])}


def _string(value: Any) -> str | None:
    return None if value is None else str(value)


def _verbatim(argument: str) -> str:
    """Keep Hydra from reading a transcript such as `[noise] yes [laugh]`, `true` or `1.50`."""
    key, _, text = argument.partition("=")
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return f"text={quoted(text)}" if key == "text" and not is_quoted else argument
