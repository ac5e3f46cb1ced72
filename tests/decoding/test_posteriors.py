import subprocess
import sys

import numpy as np
import pytest
import torch

from lfmmi.decoding.alignment import posteriors
from lfmmi.kernels import get_backend
from lfmmi.kernels.interface import LeakyHmm
from tests.lang.languages import lexicon_lang


@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize(
    "options", [{}, {"context": "biphone"}, {"denominator": "word_loop"}], ids=str
)
def test_posteriors_equal_the_reference_backends_occupancy(
    tmp_path, monkeypatch, topology, options
):
    monkeypatch.setattr(posteriors, "_MAX_ALPHAS", 0)  # The frames then take three spans.
    lang = lexicon_lang(tmp_path, topology=topology, **options)
    scores = np.random.default_rng(0).normal(size=(150, lang.num_classes))
    hmm = LeakyHmm(lang.denominator(), leak=0.0, boundary="graph", clamp=None)
    sums = get_backend("reference", "cpu").denominator_sums(
        torch.tensor(scores)[None], torch.tensor([150]), hmm, occupancy=True
    )
    expected = sums.occupancy.scaled(torch.ones(1))[0].numpy()
    assert posteriors.column_posteriors(lang, scores) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("topology", ["chain", "ctc"])
def test_extreme_scores_give_probabilities(tmp_path, topology):
    lang = lexicon_lang(tmp_path, topology=topology)
    scores = np.random.default_rng(0).choice([-np.inf, -100, 100], (200, lang.num_classes))
    found = posteriors.column_posteriors(lang, scores)
    assert found.min() >= 0 and found.sum(1) == pytest.approx(1, abs=1e-5)
    assert posteriors.column_posteriors(lang, scores[:0]).shape == (0, lang.num_classes)


def test_numpy_scores_are_aligned_without_torch_or_the_libraries_for_other_texts():
    code = """
import sys
sys.modules.update(dict.fromkeys(["torch", "num2words", "rapidfuzz", "pysubs2"]))
import numpy as np
import lfmmi.formats.subtitles, lfmmi.formats.times
from lfmmi.decoding.alignment.forced import align
from lfmmi.lang.lang import Lang
from lfmmi.recognizer.aligner import align_text
from lfmmi.recognizer.written_text import TextReader

lang = Lang.build(["ab ba"])
tokens = np.array(lang.encode("ab ba"))
scores = 9.0 * np.eye(lang.num_classes)[np.stack([2 * tokens - 2, 2 * tokens - 1], 1).ravel()]
print([word.start for word in align(lang, scores, "ab ba").words])
found = align_text(TextReader(lang), "Ab, ba!", [(0.0, 1.0, scores)], 1.0, 0.1, None)
print([word.start for word in found.words])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "[0, 6]\n[0.0, 0.6]\n", result.stderr
