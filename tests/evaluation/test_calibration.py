import re

import pytest

from lfmmi.errors import InputError
from lfmmi.evaluation.records import Header, Record, Result, read_records
from lfmmi.evaluation.results import write_results


def test_auc_oracle_and_plot_follow_from_the_records(tmp_path):
    records = [
        Record("a", "x y z", "x q z", confidences=[0.95, 0.55, 0.55], oracle_errors=0),
        Record("b", "w x", "x v u", confidences=[0.15, 0.15, 1], oracle_errors=1),
        Record("c", "x x x", "", oracle_errors=3),
    ]
    (metrics,) = write_results([Result(Header("chain"), records)], tmp_path)
    right, wrong = [0.95, 0.55, 0.15], [0.55, 0.15, 1]
    wins = sum((a > b) + (a == b) / 2 for a in right for b in wrong)
    records[1].reference = "x"
    (other,) = write_results([Result(Header("chain"), records)], tmp_path)
    assert (metrics["oracle_wer"], other["confidence_auc"]) == pytest.approx((50, wins / 9))
    points = re.search(r'<polyline points="(.*?)"', (tmp_path / "report.html").read_text())[1]
    assert points == "30.0,100.0 110.0,100.0 195.0,100.0"

    path = tmp_path / "records.jsonl"
    assert read_records(path).records == records
    path.write_text(path.read_text().replace("0.95, ", ""))
    with pytest.raises(InputError, match=r"records\.jsonl:2: a: expected a confidence"):
        read_records(path)
