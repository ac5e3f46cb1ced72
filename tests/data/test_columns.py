import numpy as np
import pytest

from lfmmi.data.columns import Selection
from lfmmi.files.strings import Strings


@pytest.mark.parametrize("rows", [[0, 1, 3], [3, 1, 0], [0, 0, 1, 2], [0, 1, -1], [2], []])
def test_a_selection_iterates_in_its_own_order(rows):
    words = ["a", "é", "", "d"]
    assert list(Selection(Strings(words), np.array(rows, np.int64))) == [words[n] for n in rows]
