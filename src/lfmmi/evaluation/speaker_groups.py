"""Groups of speakers, from the files of a Kaldi data directory such as spk2gender or spk2accent."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from lfmmi.errors import InputError
from lfmmi.evaluation.records import Record
from lfmmi.files.keyed import KeyedFile

logger = logging.getLogger(__name__)

NOT_LISTED = "(not listed)"
_BACKUP_ENDINGS = ("~", ".bak", ".orig", ".old", ".tmp")


def read_speaker_groups(
    directories: Iterable[Path], records: Sequence[Record]
) -> dict[str, dict[str, str]]:
    """The groups of the records' speakers, such as {"gender": {"ann": "f", "bob": "m"}}.

    A faulty file is passed over with a warning, since the results do not depend on it.
    """
    speakers = {record.speaker for record in records}
    groups: dict[str, dict[str, str]] = {}
    for directory in directories:
        for path in sorted(directory.glob("spk2?*")):
            if path.name.startswith("spk2utt") or path.name.endswith(_BACKUP_ENDINGS):
                continue
            try:
                listed = KeyedFile(path, rest="transcript")
            except InputError as error:
                logger.warning("The WER is not broken down by %s. %s", path.name, error)
                continue
            found = {
                speaker: " ".join(group.split())
                for speaker, group in zip(listed.ids, listed.rests, strict=True)
                if speaker in speakers and group
            }
            if found:
                groups.setdefault(path.name.removeprefix("spk2"), {}).update(found)
    return groups
