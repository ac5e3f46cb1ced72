"""CTC with an intermediate loss: a criterion of one's own, outside the package.

Residual layers go on top of any encoder, and a second CTC loss is taken below them. It is logged
as `train/intermediate_loss` and `val/intermediate_loss`. From this folder:

    lfmmi train 'imports=[intermediate_ctc]' model=custom model.kind=intermediate_ctc
"""

from torch import nn

from lfmmi import InputError, Objective
from lfmmi.models import Batch, CtcModel, Encoder, Outputs, register_model


class IntermediateCtc(CtcModel):
    """`model.layers` layers follow the encoder, and `model.weight` is the lower loss's share."""

    def __init__(
        self, encoder: Encoder, num_classes: int, *, layers: int = 2, weight: float = 0.3
    ) -> None:
        super().__init__(encoder, num_classes)
        if layers < 1 or not 0 <= weight < 1:
            raise InputError("model.layers must be at least 1, and model.weight in [0, 1).")
        dim, self.weight = encoder.output_dim, weight
        self.upper = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, dim))
            for _ in range(layers)
        )

    def infer(self, batch: Batch) -> Outputs:
        hidden, lengths = self.encode(batch)
        intermediate = self.head(hidden).float().log_softmax(-1)
        for layer in self.upper:
            hidden = hidden + layer(hidden)
        scores = self.head(hidden).float().log_softmax(-1)
        return Outputs(scores, lengths, {"intermediate": intermediate})

    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        lower = Outputs(outputs.others["intermediate"], outputs.lengths)
        final = super().objectives(outputs, batch)["output"]
        intermediate = super().objectives(lower, batch)["output"]
        final.loss = (1 - self.weight) * final.loss
        intermediate.loss = self.weight * intermediate.loss
        return {"output": final, "intermediate": intermediate}


register_model("intermediate_ctc", IntermediateCtc)
