import math
import random

import pytest

from lfmmi.errors import InputError
from lfmmi.evaluation.lm.returnn import find_loss, read_learning_rates, smoothing_evidence

SCORES = """{
1: EpochData(learningRate=0.001, error={
':meta:device': 'cpu',
'dev_loss_ce': np.float32(4.0),
'dev_loss_ce:exp': 54.598,
'dev_loss_fer': 0.5,
'devtrain_loss_ce': 1.0,
'eval_score': 2.5,
'two_score_ctc': 1.0,
'two_score_output/output_prob': float('inf'),
}),

2: EpochData(learningRate=0.0005, error={'dev_loss_ce': 3.0, 'train_loss_ce': float('nan')}),
3: EpochData(0.1, {'train_loss_ce': -inf}, meta={'steps': [1, nan]}),
4: EpochData(learningRate=0.00025, error={}),
}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "learning_rates").write_text(SCORES)
    return tmp_path / "learning_rates"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (["dev"], (3, "dev_loss_ce", 2)),
        (["dev", "ce", 1], (4, "dev_loss_ce", 1)),
        ([None, "dev_loss_ce:exp"], (math.log(54.598), "dev_loss_ce:exp", 1)),
        (["eval"], (2.5, "eval_score", 1)),
        (["two", "ctc"], (1, "two_score_ctc", 1)),
    ],
)
def test_the_loss_that_is_meant(path, query, expected):
    assert find_loss(path, *query) == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (["two"], "could be meant: two_score_ctc, two_score_output/output_prob. Choose"),
        (["test"], "Its keys are: dev_loss_ce, "),
        (["dev", "fer"], "not a cross-entropy"),
        (["dev", None, 4], "epoch 4 has no dev_loss_ce"),
        (["train"], "is -inf at epoch 3"),
        (["dev", "eval_score"], "not a loss of 'dev'"),
    ],
)
def test_no_guessing(path, query, message):
    with pytest.raises(InputError, match=message):
        find_loss(path, *query)


@pytest.mark.parametrize("value", ["print('run')", "2 ** 3", "np.pi", "{**{}}", "float(x)", "-'a'"])
def test_nothing_is_evaluated(path, value, capsys):
    path.write_text(SCORES.replace("3.0", value))
    with pytest.raises(InputError, match=":13: not RETURNN's"):
        read_learning_rates(path)
    assert not capsys.readouterr().out


def test_damaged_files_give_our_error(path):
    rng, refused = random.Random(0), 0
    cuts = [rng.randrange(len(SCORES)) for _ in range(200)]
    changed = [SCORES[:at] + rng.choice("(){}',:-1e\n") + SCORES[at + 1 :] for at in cuts]
    for text in [*changed, *(SCORES[:at] for at in cuts[:30]), "", "[" * 9000, "-" * 9000 + "1"]:
        path.write_text(text)
        try:
            assert math.isfinite(find_loss(path, "dev").value)
        except InputError:
            refused += 1
    assert refused > 100


def test_signs_of_label_smoothing(path):
    assert smoothing_evidence(path, "dev_loss_ce_ls0.1")
    path.with_name("returnn.config").write_text("# label_smoothing = 0.1\nlabel_smoothing = 0.0\n")
    assert not smoothing_evidence(path, "dev_loss_labels")
    path.with_name("returnn.config").write_text("opts = {'label_smoothing': 0.1}\n")
    assert smoothing_evidence(path, "dev_loss_ce").endswith("returnn.config:1")


def test_a_perplexity_or_its_log_gives_the_loss(tmp_path):
    scores = {"a_loss_ppl": math.exp(3), "b_loss_log_ppl": 3.0, "b_loss_ppl": 20.1}
    scores |= {"c_loss_ce": 3.0, "c_loss_ppl": 20.1, "d_loss_word_ppl": 45.5}
    path = tmp_path / "learning_rates"
    path.write_text(f"{{1: EpochData(learningRate=0.1, error={scores})}}")
    assert [find_loss(path, data).value for data in "abc"] == pytest.approx([3, 3, 3])
    with pytest.raises(InputError, match="not over tokens"):
        find_loss(path, "d")
