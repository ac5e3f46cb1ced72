"""A hash of what a split holds, which stays the same when the corpus is moved or copied.

Audio is hashed as its files' bytes, which is far quicker than decoding them and does not depend on
a decoder's version. Stored features are hashed as matrices, since an archive also holds other
utterances. Each utterance's hash is cached under its files' paths, sizes and times, so a restart
reads no file again.

Runs store these hashes, so the same content must hash the same in every release.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from os.path import basename, isfile
from pathlib import Path

import numpy as np

from lfmmi.audio.reading import Audio, AudioFile, AudioPipe, file_stamp, opened
from lfmmi.data.corpus import Split
from lfmmi.data.shards import Records, ShardRecord, Shards
from lfmmi.data.sources.lhotse import shar
from lfmmi.data.sources.lhotse.cuts import CutPart
from lfmmi.data.sources.lhotse.entries import nested
from lfmmi.errors import InputError
from lfmmi.files.text import StrPath

_SHARD_SIZE = 1024
_DIGEST_SIZE = 16
# A quoted or plain word of a shell command, with the `|` before it if it names a program.
_COMMAND_WORD = re.compile(r"""(^\s*|[|;&]\s*)?(?:'([^']*)'|"([^"]*)"|([^\s|<>;&='"]+))""")


def split_fingerprint(
    split: Split, cache_dir: Path, *, stored: bool = False, jobs: int | None = None
) -> str:
    """Hash the ids, transcripts and speech, and any weights and imported numerators, in any order.

    Args:
        stored: whether the speech is the stored features, and not the audio. The speakers then
            count too, since they decide how the features are normalised.
        jobs: the most processes to read the files with.
    """
    contents = content_digests(split, cache_dir, stored, jobs)
    digests = bytearray()
    utterances = zip(split.ids, split.texts, split.speakers, contents, strict=True)
    for row, (key, text, speaker, content) in enumerate(utterances):
        labels = f"{key}\n{text}\n{speaker}\n" if stored else f"{key}\n{text}\n"
        if split.weights is not None:
            labels += f"{split.weights.item(row)!r}\n"
        digests += _digest(_encoded(labels), content)
    for skip in split.skipped:
        if skip.reference is not None:
            digests += _digest(_encoded(f"{skip.id}\n{skip.reference}\n"))
    ordered = np.sort(np.frombuffer(digests, f"S{_DIGEST_SIZE}"))
    return _digest(ordered.tobytes()).hex()


def content_digests(
    split: Split, cache_dir: Path, stored: bool, jobs: int | None
) -> Iterable[bytes]:
    """A hash for each utterance, of all but its id and its transcript."""
    hash_row = partial(_hash_utterance, split, stored)
    held_in_memory = split.stamps is None and (stored or split.numerators is not None)
    if split.is_text or held_in_memory:
        return (hash_row(row).payload for row in range(len(split)))
    shards = Shards.of(split.ids, _stamps(split, stored), _SHARD_SIZE)
    return Records(
        shards.bounds,
        shards.paths(cache_dir / "fingerprints", f"stored={stored}"),
        hash_row,
        jobs=jobs,
        description=f"Hashing {split.name}",
    )


def _stamps(split: Split, stored: bool) -> Iterator[str]:
    """A cheap text for each utterance, which changes whenever its content does."""
    for row in range(len(split)):
        stamp = ""
        if split.stamps is not None and (stored or split.numerators is not None):
            stamp += split.stamps[row]
        if split.audio is not None and not stored:
            stamp += split.audio[row].fingerprint()
        yield stamp


def _hash_utterance(split: Split, stored: bool, row: int) -> ShardRecord:
    parts = []
    if stored and split.features is not None:
        parts.append(np.asarray(split.features[row], "<f4").tobytes())
    elif split.audio is not None:
        try:
            parts.append(_audio_content(split.audio[row]))
        except InputError as error:
            raise split.utterance_error(row, error) from None
    if split.numerators is not None:
        # Not the weights: they are computed, and their last bits can differ between machines.
        graph = split.numerators[row]
        parts.append(np.array([graph.src, graph.dst, graph.label], "<i4").tobytes())
    return ShardRecord(_digest(*parts), length=0)


def _audio_content(audio: Audio) -> bytes:
    """A description of the audio, with a hash of each file in place of its path."""
    if isinstance(audio, CutPart):
        return _encoded(_cut_content(audio))
    if isinstance(audio, AudioFile):
        source = file_digest(audio.path)
    elif isinstance(audio, AudioPipe):
        source = _command_content(audio.command)
    else:
        samples, rate = audio.load()
        return b"%d " % rate + samples.tobytes()
    return _encoded(f"{source} {audio.start} {audio.end} {audio.channel}")


def _cut_content(part: CutPart) -> str:
    cut, *span = json.loads(part.description)
    for entry in nested(cut):
        entry.pop("id", None)  # A recording is often named after its path.
        entry.pop("features", None)
        if "source" not in entry:
            continue
        if entry["type"] == "command":
            entry["source"] = _command_content(entry["source"])
        elif entry["type"] == "shar":
            entry["source"] = _digest(shar.read_member(entry["source"])).hex()
        else:
            entry["source"] = file_digest(entry["source"])
    return json.dumps([cut, *span], sort_keys=True)


def command_arguments(command: str) -> list[str]:
    """A shell command's words, without its programs' names."""
    words = _COMMAND_WORD.finditer(command)
    return [word[2] or word[3] or word[4] or "" for word in words if word[1] is None]


def _command_content(command: str) -> str:
    """The command is not run, since its output may differ each time, as SoX's dither does."""

    def without_path(match: re.Match[str]) -> str:
        before_program, word = match[1], match[2] or match[3] or match[4] or ""
        if before_program is not None:
            return before_program + basename(word)
        return file_digest(word) if isfile(word) else word

    return _COMMAND_WORD.sub(without_path, command)


def file_digest(path: StrPath) -> str:
    return _hash_file(str(path), file_stamp(path))


@lru_cache(maxsize=4096)
def _hash_file(path: str, stamp: str) -> str:
    """A long recording is read once for all its segments, unless its `stamp` changes."""
    with opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _digest(*parts: bytes) -> bytes:
    return hashlib.sha256(b"".join(parts)).digest()[:_DIGEST_SIZE]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
