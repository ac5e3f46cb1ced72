"""What a model needs its batches to hold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lfmmi.audio.features import FeatureConfig
from lfmmi.data.inputs.frozen import FrozenLayers
from lfmmi.support.settings import check_choice, check_integer

if TYPE_CHECKING:
    from lfmmi.lang.lang import Lang


@dataclass(frozen=True)
class ModelInputs:
    """All that the data has to know of a model. Equal values give the same batches.

    Attributes:
        normalize_text: whether the model's transcripts are normalised.
        lang: None if the corpus brings its numerators, or if the units are not built yet.
        supervision: "numerators" (graphs) or "targets" (tokens).
        subsampling: input frames per output frame.
        min_frames: whether training skips an utterance with fewer output frames than its
            transcript's shortest path. A transducer has no such limit.
        frozen: layers whose outputs are cached, and batched in place of the features.
    """

    features: FeatureConfig = field(default_factory=FeatureConfig)
    normalize_text: bool = False
    lang: Lang | None = None
    supervision: str = "numerators"
    subsampling: int = 3
    min_frames: bool = True
    frozen: FrozenLayers | None = None

    def __post_init__(self) -> None:
        check_choice("supervision", self.supervision, ("numerators", "targets"))
        check_integer("subsampling", self.subsampling, 1)

    def data_options(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """The `data.*` settings, changed to treat text and features as the model expects."""
        options = dict(options)
        if self.normalize_text:
            options["normalize_text"] = True
        normalize = self.features.normalize
        if options.get("kind") in ("auto", "kaldi") and normalize.startswith("corpus_"):
            options["cmvn"] = normalize.removeprefix("corpus_")
        return options
