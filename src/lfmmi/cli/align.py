"""Find the times of the words and phones of known transcripts.

The text may be prose, a transcript with speakers and times, subtitles or a
label file. It may be of any length, and need not be quite what was said.

It writes the times as words.ctm and phones.ctm, as Praat's textgrids/, as
subtitles/ and as Lhotse's supervisions.jsonl.gz. mismatches.tsv shows where
text and audio differ, and scores.tsv lists the utterances by their worst word.

examples:
  lfmmi align checkpoint=runs/mine/final.ckpt audio=book.m4a text_file=book.txt out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt audio=talk.wav text="hello there" out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt data=folder data.test=DIR out_dir=aligned
  lfmmi align checkpoint=runs/mine/final.ckpt data=kaldi data.test=DIR out_dir=aligned
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lfmmi.cli.hydra.launch import launch_for_status
from lfmmi.cli.hydra.overrides import quoted
from lfmmi.cli.imports import without_collecting_garbage
from lfmmi.errors import InputError
from lfmmi.files.outputs import Outputs, named_paths
from lfmmi.files.text import StrPath
from lfmmi.support.settings import check_flag, check_integer, check_number

if TYPE_CHECKING:
    from lfmmi.data.corpus import Split


def main(argv: list[str]) -> int:
    return launch_for_status("align", list(map(_verbatim, argv)), __doc__, _align)


def _align(settings: dict[str, Any]) -> int:
    _check_settings(settings)
    options = _options(settings)

    with without_collecting_garbage():
        from lfmmi.recognizer.recognizer import load
        from lfmmi.runs.alignment.corpus import align_into, utterances_to_align
        from lfmmi.runs.alignment.folder import AlignmentFolder

    out_dir = Path(settings["out_dir"])
    outputs = Outputs(
        "alignment",
        inputs=named_paths(settings | {"out_dir": None, "text": None}),
        overwrite=settings["overwrite"],
        option="overwrite=true",
    )
    recognizer = load(str(settings["checkpoint"]), device=settings["device"])
    # Check the options once, so that a bad one is not reported for each utterance.
    recognizer.align([0.0], "", sample_rate=16000, **options)
    splits = _data_sets(settings) if settings["audio"] is None else [_one_recording(settings)]
    folders = []
    for split in splits:
        outputs.add_inputs(_files_of(split))
        folder = AlignmentFolder(
            out_dir / split.name if len(splits) > 1 else out_dir,
            utterances_to_align(split),
            outputs,
            subfolders=split.transcript_files is not None,
            cuts_min_score=settings["min_score"] if settings["cuts"] else None,
        )
        folders.append(folder)
    for folder in folders:
        folder.check()
    failures = 0
    for split, folder in zip(splits, folders, strict=True):
        forced = options["forced"]
        if forced is None and (settings["text_file"] or split.transcript_files is not None):
            forced = False  # These are texts as people wrote them, however short.
        texts = _written_texts(split, settings)
        failures += align_into(folder, recognizer, texts, **options | {"forced": forced})
    return int(failures > 0)


def _check_settings(settings: dict[str, Any]) -> None:
    texts = sum(settings[key] is not None for key in ("text", "text_file"))
    has_audio = settings["audio"] is not None
    if texts != (1 if has_audio else 0):
        raise InputError(
            "audio goes with either text or text_file. Give it and one of them, or a data set."
        )
    if settings["channel"] is not None:
        check_integer("channel", settings["channel"], 0)
        if not has_audio:
            raise InputError("channel goes with audio. A data set names its own channels.")
    check_flag("cuts", settings["cuts"])
    check_number("min_score", settings["min_score"], -1000, 0)


def _one_recording(settings: dict[str, Any]) -> Split:
    from lfmmi.audio.reading import AudioFile, check_exists
    from lfmmi.data.corpus import Split
    from lfmmi.formats.times import recording_names
    from lfmmi.text.transcripts import read_transcript, spoken_text

    audio, text_file = str(settings["audio"]), _string(settings["text_file"])
    check_exists(audio)
    if text_file is None:
        text = spoken_text(str(settings["text"]))
    elif not (text := read_transcript(text_file)).strip():
        raise InputError(f"{text_file}: holds no text. Give the recording's transcript.")
    names = recording_names([audio])
    return Split(
        "test",
        ids=names,
        texts=[_normalized(text, settings)],
        speakers=names,
        audio=[AudioFile(audio, channel=settings["channel"])],
    )


def _data_sets(settings: dict[str, Any]) -> list[Split]:
    from lfmmi.data.sources.load import load_corpus

    corpus = load_corpus(
        settings["data"],
        cache_dir=Path(settings["out_dir"], "cache"),
        splits=("test",),
        feature_kind="fbank",  # Any kind made from audio: a feats.scp must not pick the utterances.
    )
    if not corpus.tests:
        raise InputError("There is nothing to align. Set data.test, or audio and text_file.")
    return list(corpus.tests.values())


def _written_texts(split: Split, settings: dict[str, Any]) -> Sequence[str]:
    """The transcripts with their line breaks, which a data set's own texts lack."""
    from lfmmi.data.columns import Mapped
    from lfmmi.text.transcripts import read_transcript

    if split.transcript_files is None:
        return split.texts
    return Mapped(lambda path: _normalized(read_transcript(path), settings), split.transcript_files)


def _normalized(text: str, settings: dict[str, Any]) -> str:
    from lfmmi.text.normalize import normalize_text

    if not settings["data"].get("normalize_text"):
        return text
    return "\n".join(normalize_text(line, str(settings["language"])) for line in text.split("\n"))


def _files_of(split: Split) -> Iterator[StrPath]:
    """The recordings, transcripts and manifests that a data set was read from."""
    from lfmmi.audio.reading import AudioFile

    yield from split.transcript_files or ()
    yield from {re.sub(r":\d+$", "", origin) for origin in split.origins or ()}
    yield from (audio.path for audio in split.audio or () if isinstance(audio, AudioFile))


def _options(settings: dict[str, Any]) -> dict[str, Any]:
    """Those of `Recognizer.align`."""
    lang = dict(settings["lang"])
    options = {key: _string(lang.pop(key, None)) for key in ("lexicon", "unknown_word")}
    flags = {"g2p": lang.pop("g2p", False), "forced": settings["forced"]}
    check_flag("lang.g2p", flags["g2p"])
    if flags["forced"] is not None:
        check_flag("forced", flags["forced"])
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
