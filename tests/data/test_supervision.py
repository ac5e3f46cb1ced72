import pytest

from lfmmi.data.supervision import NO_PATH, compile_transcript, transcript_length
from lfmmi.lang.config import LangConfig
from lfmmi.lang.lang import Lang


@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize("smoothed", [True, False])
def test_a_length_without_its_graph_is_that_of_the_graph(topology, smoothed):
    config = LangConfig(topology=topology, phone_lm_smoothing=smoothed)
    lang = Lang.build(["AB BA", "ABBA"], config)
    texts = ["AB BA", "AAA BBB", "AB XY", "", "<s> </s>"]
    expected = [compile_transcript(text, lang, "numerators", False).length for text in texts]
    assert [transcript_length(text, lang, "numerators", False) for text in texts] == expected
    assert (expected[1] == NO_PATH) != smoothed
