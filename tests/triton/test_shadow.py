"""The shadow memory, under which every interpreted test runs, catches what it should."""

import pytest
import torch

from tests.triton.workers import interpreted


@interpreted
def test_catches_a_missing_barrier():
    from tests.triton.planted import rotate

    x, scratch = torch.arange(8.0), torch.empty(8)
    rotate[(1,)](x, scratch, True, True)
    torch.testing.assert_close(scratch, x.roll(-1))
    with pytest.raises(Exception, match="missing barrier after a store"):
        rotate[(1,)](x, scratch, False, True)
    with pytest.raises(Exception, match="missing barrier after a load"):
        rotate[(1,)](x, scratch, True, False)


@interpreted
def test_catches_a_race_between_programs():
    from tests.triton.planted import copy

    x, y = torch.arange(8.0), torch.empty(8)
    copy[(4,)](x, y, 1, 1)
    with pytest.raises(Exception, match="race: another program reads"):
        copy[(4,)](x, x, 1, 1)
    with pytest.raises(Exception, match="race: another program writes"):
        copy[(4,)](x, y, 0, 0)


@interpreted
def test_catches_an_access_out_of_bounds_even_if_it_lands_in_another_argument():
    from tests.triton.planted import copy

    x, y = torch.arange(16.0).split(8)
    copy[(1,)](x, y, 7, 1)
    for arguments in [(x, y, 8, 1), (y, x, -1, 1), (x[::2], y, 1, 1), (y, x, 0, 8)]:
        with pytest.raises(Exception, match="out of bounds"):
            copy[(2,)](*arguments)


@interpreted
def test_catches_a_masked_load_that_relies_on_reading_zero():
    from tests.triton.planted import load_without_fill

    with pytest.raises(Exception, match="no fill value"):
        load_without_fill[(1,)](torch.zeros(8))


@interpreted
def test_fresh_tensors_are_poisoned():
    assert torch.zeros(1).new_empty(4).isnan().all()
    assert (torch.empty(4, dtype=torch.int32) == 2**31 - 1).all()
