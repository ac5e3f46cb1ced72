"""Langs that the releases stored. A fixture lists (state, text, tokens, numerator weight)."""

from pathlib import Path

import pytest
import torch

from lfmmi import InputError
from lfmmi.lang import Lang
from lfmmi.lang.migrations import FORMAT
from lfmmi.models.checkpoint import to_arrays
from tests.lang.languages import paths

FIXTURES = Path(__file__).parents[1] / "fixtures" / "lang"
# As the release computed them, and wrote them into decoding graphs.
COLUMNS_FINGERPRINTS = {
    1: [
        "9b2ffaa4c18d5863",
        "dd8f687092117b85",
        "8f6b112f3b35cdce",
        "a3eeb6e5abd2d9f3",
        "0a251d7180bf1220",
    ],
    2: ["02a25e27a32a85da", "6dd65209ced4fe2d", "6dd65209ced4fe2d", "951add6fe27cc189"],
}


def stored(version):
    return torch.load(FIXTURES / f"langs_format{version}.pt", weights_only=True)


@pytest.mark.parametrize("version", range(1, FORMAT))
def test_an_earlier_format_opens_whole(version):
    for case, columns in zip(stored(version), COLUMNS_FINGERPRINTS[version], strict=True):
        state, text, tokens, weight = case
        assert state["format"] == version
        opened = Lang.from_state_dict(to_arrays(state))
        assert opened.state_dict()["format"] == FORMAT
        # A user's own file gives tensors.
        for lang in (
            opened,
            Lang.from_state_dict(opened.state_dict()),
            Lang.from_state_dict(state),
        ):
            assert lang.encode(text) == tokens
            assert (lang.columns_fingerprint, lang.fingerprint) == (columns, opened.fingerprint)
            found = paths(lang.numerator(text), 5)
            assert sum(map(sum, found.values())) == pytest.approx(weight, rel=1e-5)


def test_the_fixtures_hold_every_kind_and_every_optional_key():
    states = [state for version in (1, 2) for state, *_ in stored(version)]
    assert {state["kind"] for state in states} == {"phones", "characters", "words", "subwords"}
    keys = {key for state in states for key in (*state, *state["units"])}
    assert keys > {"word_loop", "g2p", "compounds", "whole_tags"}


def test_a_newer_format_is_refused():
    state = Lang.build(["a b"]).state_dict()
    with pytest.raises(InputError, match="Upgrade"):
        Lang.from_state_dict({**state, "format": FORMAT + 1})
