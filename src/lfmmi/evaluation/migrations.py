"""What the evaluations of earlier releases stored, in today's form.

Version 1 of `records.jsonl` lacks the header's "files", and each record's `oov_words` and
`no_audio`, whose defaults serve. Version 1 of `examples.npz` also holds the report's recordings.
`tests/fixtures/eval` has both versions of each.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

_WRITTEN_BY_VERSION_1 = (
    "examples.npz",
    "hyp.txt",
    "ref.txt",
    "sweep.json",
    "outputs.ark",
    "outputs.scp",
)
# A user of Kaldi may have files of these names too, so they count as ours only as a whole set.
_KALDI_SETS = (("lat.ark", "words.txt"), ("den.fst", "num.ark", "num.scp"))


def migrated_header(header: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The first line of the records in `folder`, with every key of today's version."""
    if header.get("version") != 1:
        return header
    files = list(_WRITTEN_BY_VERSION_1)
    for names in _KALDI_SETS:
        if all((folder / name).exists() for name in names):
            files += names
    # The first release wrote no `takes_audio`. Its only model without audio was the LM.
    return {"takes_audio": header.get("model") != "lm", "files": files, **header}


def has_posteriors(index: Mapping[str, Any], of_chain_model: bool) -> bool:
    """Version 1 stored a chain model's softmax as its posteriors, which plots as noise."""
    return not (of_chain_model and index["version"] == 1)


def embedded_clips(index: Mapping[str, Any], arrays: Mapping[str, Any]) -> dict[str, bytes]:
    """The recordings that version 1 held, by id. Later versions keep them in files of their own."""
    return {key: arrays[f"clip{row}"].tobytes() for row, key in enumerate(index.get("clips", []))}
