import pytest

from tests.losses.cases import on_both_backends
from tests.losses.given import INITIALS, check_given


@on_both_backends
@pytest.mark.parametrize("leak", [0.0, 0.1])
@pytest.mark.parametrize("initial", INITIALS)
def test_given_initial_probabilities_start_and_take_the_leak(backend, initial, leak):
    check_given(backend, initial, leak)
