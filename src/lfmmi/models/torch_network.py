"""A torch `Model` as the runtime's `Network`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lfmmi.batch import Batch
from lfmmi.errors import InputError
from lfmmi.graphs.batch import GraphBatch
from lfmmi.models.base import Model
from lfmmi.models.network import Network
from lfmmi.support.arrays import Floats, as_array
from lfmmi.support.forks import avoid_inherited_threads

if TYPE_CHECKING:
    from lfmmi.decoding import Hypothesis, TransducerScorer
    from lfmmi.decoding.alignment.forced import Segment
    from lfmmi.lang.lang import Lang


class TorchNetwork(Network):
    """It follows the model to any device. Searching and aligning are hooks of the model."""

    def __init__(self, model: Model) -> None:
        super().__init__(self._infer)
        self._model = model

    @property
    def device(self) -> torch.device:
        return next(self._model.parameters()).device

    @property
    def threads(self) -> int:
        return torch.get_num_threads()

    @property
    def model(self) -> Model:
        return self._model

    @property
    def transducer(self) -> TransducerScorer | None:
        return self._model.transducer_scorer()

    def as_native(self, scores: Any) -> Tensor:
        return torch.as_tensor(scores, device=self.device)

    @torch.no_grad()
    def greedy_search(self, scores: Any, lengths: Any) -> list[Hypothesis]:
        return self._model.greedy_search(self.as_native(scores), torch.as_tensor(lengths))

    @torch.no_grad()
    def beam_search(self, scores: Any, lengths: Any, **options: Any) -> list[list[Hypothesis]]:
        return self._model.beam_search(self.as_native(scores), torch.as_tensor(lengths), **options)

    @torch.no_grad()
    def align_text(
        self, lang: Lang, scores: Floats, text: str
    ) -> tuple[list[Segment], list[Segment]]:
        return self._model.align_text(lang, self.as_native(scores), text)

    @torch.no_grad()
    def text_log_prob(self, lang: Lang, features: Floats, text: str) -> float:
        model, batch = self._model, self._batch(features)
        if reason := model.why_no_perplexity():
            raise InputError(f"This model gives no probability of a text: {reason}.")
        if model.supervision == "numerators":
            batch = replace(batch, numerators=GraphBatch([lang.numerator(text)]))
        else:
            tokens = torch.tensor([lang.encode(text)], dtype=torch.int64)
            batch = replace(batch, targets=tokens, target_lengths=torch.tensor([tokens.shape[1]]))
        outputs = model.infer(batch)
        objective = next(iter(model.objectives(outputs, batch).values()))
        return model.log_posterior(outputs, batch, objective).item()

    @torch.no_grad()
    def _infer(self, features: Floats) -> Floats:
        outputs = self._model.infer(self._batch(features))
        return as_array(outputs.scores[0, : outputs.lengths[0]])

    def _batch(self, features: Floats) -> Batch:
        avoid_inherited_threads()
        return Batch.of_one(torch.as_tensor(features)).to(self.device)
