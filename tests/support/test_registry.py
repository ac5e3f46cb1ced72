import pytest

from lfmmi.errors import InputError
from lfmmi.support.registry import Registry


def notebook_cell():
    class Mine:
        pass

    return Mine


def test_a_name_is_taken_again_only_by_the_same_definition():
    registry = Registry("model.kind", "register_model", {"built_in": dict, "lazy": "json:loads"})
    registry.register("mine", notebook_cell())
    registry.register("mine", again := notebook_cell())
    for kind in ("mine", "built_in", "lazy"):
        with pytest.raises(InputError, match="already"):
            registry.register(kind, list)
    assert (registry["mine"], registry["lazy"]("1")) == (again, 1)
