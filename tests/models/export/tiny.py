"""Tiny models with random weights."""

import torch

from lfmmi.audio.features import FeatureConfig
from lfmmi.lang import Lang, LangConfig, estimate_lm
from lfmmi.models.checkpoint import System

TEXTS = ["AB CA", "CA BC", "BC AB"]
FBANK = FeatureConfig(kind="fbank", dims=12, sample_rate=16000, normalize="running_mean")
TDNNF = {"kind": "tdnnf", "dim": 16, "bottleneck": 4, "strides": [0, 2], "channels": 4}
CONFORMER = {
    "kind": "conformer",
    "dim": 8,
    "layers": 1,
    "heads": 2,
    "feedforward_dim": 8,
    "kernel_size": 3,
    "channels": 4,
}


def random_system(spec, features=FBANK):
    torch.manual_seed(0)
    mmi = spec["kind"] == "chain"
    lang = Lang.build(TEXTS, LangConfig(), mmi=mmi)
    denominator = lang.denominator() if mmi else None
    lm = estimate_lm(TEXTS, order=2)
    system = System(spec, features, lang.num_classes, lang, denominator, lm, {}, False)
    for name, weight in system.model.state_dict().items():
        if name.endswith("running_var"):
            weight.uniform_(0.5, 2)
        elif weight.is_floating_point() and not weight.any():  # As heads and statistics begin.
            weight.normal_(0, 0.3)
    system.model.eval()
    return system
