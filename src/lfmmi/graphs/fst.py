"""A transducer as OpenFst stores it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Fst:
    """Label 0 is epsilon, and costs are negated natural logs.

    Attributes:
        start: the start state, or -1 if there is none.
        src, dst, ilabel, olabel, cost: (arcs,)
        final_cost: (states,) `inf` where a state is not final.
    """

    start: int
    src: NDArray[np.int32]
    dst: NDArray[np.int32]
    ilabel: NDArray[np.int32]
    olabel: NDArray[np.int32]
    cost: NDArray[np.float32]
    final_cost: NDArray[np.float32]
    input_symbols: dict[int, str] | None = None
    output_symbols: dict[int, str] | None = None

    def __post_init__(self) -> None:
        for name in ("src", "dst", "ilabel", "olabel", "cost", "final_cost"):
            dtype = np.float32 if name.endswith("cost") else np.int32
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype))

    @property
    def num_states(self) -> int:
        return len(self.final_cost)

    @property
    def num_arcs(self) -> int:
        return len(self.src)
