"""An encoder trained with CTC."""

from torch import nn

from lfmmi.batch import Batch
from lfmmi.graphs.ctc import ctc_graphs
from lfmmi.losses.ctc import CtcLoss
from lfmmi.losses.objective import Objective
from lfmmi.models.base import Model, Outputs, scorable_targets
from lfmmi.models.encoders.base import Encoder


class CtcModel(Model):
    """An encoder with a linear output layer, `head`, trained with CTC. It is `model=ctc`."""

    def __init__(
        self,
        encoder: Encoder,
        num_classes: int,
        *,
        ctc_topology: str = "standard",
        backend: str = "auto",
    ) -> None:
        super().__init__(encoder)
        self.head = nn.Linear(encoder.output_dim, num_classes)
        self.ctc_topology = ctc_topology
        self.loss = CtcLoss(topology=ctc_topology, backend=backend)

    def infer(self, batch: Batch) -> Outputs:
        encoded, lengths = self.encode(batch)
        return Outputs(self.head(encoded).float().log_softmax(-1), lengths)

    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        lengths, targets, target_lengths = scorable_targets(batch, outputs.lengths)
        graphs = ctc_graphs(targets, target_lengths=target_lengths, topology=self.ctc_topology)
        return {"output": self.loss(outputs.scores, lengths, graphs)}

    def why_no_perplexity(self) -> str | None:
        if self.ctc_topology == "simplified":
            return "simplified CTC counts some paths for several transcripts, so it is unnormalised"
        return None
