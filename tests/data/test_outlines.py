import copy

import pytest

from lfmmi.data.sources.lhotse.entries import nested, to_cut
from lfmmi.data.sources.lhotse.outlines import CutParser
from tests.data.makers import cut

FEATURES = {
    "type": "kaldi-fbank",
    "num_frames": 25,
    "num_features": 40,
    "frame_shift": 0.02,
    "sampling_rate": 8000,
    "start": 0,
    "duration": 0.5,
    "storage_type": "numpy_files",
    "storage_path": "features",
    "storage_key": "a.npy",
}


def parse(parser, entry):
    return parser.parse(entry, nested(entry))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"features": FEATURES},
        {"features": FEATURES, "recording": None},
        {"supervisions": None},
        {"supervisions": [{"id": "b", "recording_id": "a", "start": 0.1, "duration": 0.2}]},
    ],
)
def test_an_outline_says_what_lhotses_cut_does(tmp_path, changes):
    entry, parser = cut(tmp_path, "a", "ONE", speaker="ann") | changes, CutParser()
    parse(parser, entry)
    outline, expected = parse(parser, entry), to_cut(entry)
    for name in set(outline._fields) - {"supervisions"}:
        assert getattr(outline, name) == getattr(expected, name), name
    for said, supervision in zip(outline.supervisions, expected.supervisions, strict=True):
        assert said == tuple(getattr(supervision, name) for name in said._fields)


def test_lhotse_still_refuses_a_bad_cut_after_good_ones(tmp_path):
    good, parser = cut(tmp_path, "a", "ONE"), CutParser()
    good["recording"]["transforms"] = [{"name": "Speed", "kwargs": {"factor": 1.1}}]
    parse(parser, good)
    misspelt, no_rate, unknown = (copy.deepcopy(good) for _ in range(3))
    misspelt["supervisions"][0]["txt"] = misspelt["supervisions"][0].pop("text")
    no_rate["recording"]["sampling_rate"] = None
    unknown["recording"]["transforms"][0]["name"] = "Sped"
    for bad in (misspelt, no_rate, unknown) * 2:
        with pytest.raises((TypeError, AssertionError)):
            parse(parser, bad)
