"""The options of `data=kaldi`. conf/data/kaldi.yaml describes them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from lfmmi.data.sources.request import SetOptions
from lfmmi.errors import InputError
from lfmmi.support.settings import check_choice


@dataclass(frozen=True)
class KaldiOptions(SetOptions):
    cmvn: str = "mean"
    allow_pipes: bool = False
    numerators: Any = None
    alignments: Any = None
    denominator: Any = None
    normalization: Any = None
    transition_model: Any = None

    def __post_init__(self) -> None:
        check_choice("data.cmvn", self.cmvn, ("mean", "mean_variance", "none"))
        if self.alignments is not None and self.transition_model is None:
            raise InputError(
                "data.alignments hold transition ids. Add data.transition_model=0.trans_mdl, "
                "or the final.mdl beside them."
            )
        if self.normalization is not None and self.transition_model is None:
            raise InputError(
                "data.normalization is for training graphs and alignments, which need "
                "data.transition_model too. Numerators with pdf labels need neither."
            )

    @property
    def imports_graphs(self) -> bool:
        return self.numerators is not None or self.alignments is not None
