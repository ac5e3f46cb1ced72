import re
from pathlib import Path

import numpy as np
import pytest

from lfmmi.errors import InputError
from lfmmi.files.archive import read_archive
from lfmmi.files.matrix import read_int_vector_entry
from lfmmi.lang.kaldi.transition_model import TransitionModel
from tests.files.damage import assert_survives_damage

FIXTURES = Path(__file__).parents[1] / "fixtures" / "kaldi"


@pytest.mark.parametrize("name", ["e2e/0.trans_mdl", "e2e/final.mdl", "reg/0.trans_mdl"])
def test_every_transition_is_what_show_transitions_prints(shared, name):
    model = TransitionModel.read(shared / "kaldi_exp/exp" / name)
    expected = []
    for line in (shared / f"kaldi_exp/expected/{name[:3]}_transitions.txt").read_text().split("\n"):
        if line.startswith("Transition-state"):
            pdfs = [int(pdf) for pdf in re.findall(r"pdf = (\d+)", line)]
        elif line:
            loop = "self-loop" in line
            expected.append((pdfs[-1] if loop else pdfs[0], loop))
    assert list(zip(model.pdfs, model.is_loop, strict=True))[1:] == expected
    assert model.num_pdfs == {"e2e": 42, "reg": 56}[name[:3]]


def test_the_pdfs_of_alignments_are_those_of_ali_to_pdf(shared):
    model = TransitionModel.read(shared / "kaldi_exp/exp/reg/0.trans_mdl")
    alignments = read_archive(shared / "kaldi_exp/exp/reg/ali.1.gz", read_int_vector_entry)
    ours = [[key, *map(str, model.to_pdfs(ids, key))] for key, ids in alignments]
    lines = (shared / "kaldi_exp/expected/reg_ali_pdf.txt").read_text().splitlines()
    assert ours == [line.split() for line in lines]


@pytest.mark.parametrize("name", ["hmm.txt", "hmm.mdl"])
def test_an_ordinary_hmm_with_two_topologies(name):
    model = TransitionModel.read(FIXTURES / name)
    assert model.pdfs[1:].tolist() == [0, 0, 0, 1, 1, 2]
    assert model.loop_ids[1:].tolist() == [1, 1, 1, 4, 4, 0]
    with pytest.raises(InputError, match="utt: 7 is not among the 6"):
        model.to_pdfs(np.array([1, 7]), "utt")


@pytest.mark.parametrize("name", ["hmm.txt", "hmm.mdl"])
def test_damaged_models(tmp_path, name):
    (tmp_path / name).write_bytes((FIXTURES / name).read_bytes())
    assert_survives_damage(tmp_path / name, lambda: TransitionModel.read(tmp_path / name))
