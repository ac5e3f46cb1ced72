"""An encoder, a predictor and a joint network, trained with a transducer loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lfmmi.batch import Batch
from lfmmi.decoding.tokens.protocols import State, TransducerScorer
from lfmmi.errors import InputError
from lfmmi.kernels import check_backend_name
from lfmmi.losses.checks import check_coefficient
from lfmmi.losses.ctc import CtcLoss
from lfmmi.losses.objective import Objective
from lfmmi.losses.transducer.band import Joiner
from lfmmi.losses.transducer.pruned import PrunedTransducerLoss, unpruned_objective
from lfmmi.models.base import Model, Outputs, scorable_targets
from lfmmi.models.encoders.base import Encoder
from lfmmi.models.layers import run_lstm
from lfmmi.support.settings import check_integer


class StatelessPredictor(nn.Module):
    """Sees only the latest `context` tokens. Its state is the tokens before the latest."""

    def __init__(self, num_classes: int, dim: int, context: int) -> None:
        super().__init__()
        self.context = context
        self.embedding = nn.Embedding(num_classes, dim)
        self.mix = nn.Linear(context * dim, dim)

    def initial_state(self, count: int, device: torch.device) -> State:
        return (torch.zeros(count, self.context - 1, dtype=torch.int64, device=device),)

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """(batch, tokens) to (batch, tokens, dim), and the state after them."""
        history = torch.cat([state[0], tokens], 1)
        windows = self.embedding(history.unfold(1, self.context, 1)).flatten(2)
        return self.mix(windows).relu(), (history[:, tokens.shape[1] :],)


class LstmPredictor(nn.Module):
    """Sees every token so far."""

    def __init__(self, num_classes: int, dim: int, layers: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(num_classes, dim)
        self.lstm = nn.LSTM(dim, dim, layers, batch_first=True)

    def initial_state(self, count: int, device: torch.device) -> State:
        shape = (count, self.lstm.num_layers, self.lstm.hidden_size)
        zeros = torch.zeros(shape, dtype=self.embedding.weight.dtype, device=device)
        return zeros, zeros

    def forward(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """(batch, tokens) to (batch, tokens, dim), and the state after them."""
        return run_lstm(self.lstm, self.embedding(tokens), state)


class Pruning(nn.Module):
    """The pruned loss, with the simple joiner and the place in the warm-up.

    It counts batches in a buffer, as a batch norm does, so the warm-up resumes with the weights.
    """

    batches: Tensor

    def __init__(self, loss: PrunedTransducerLoss, joint_dim: int, num_classes: int) -> None:
        super().__init__()
        self.loss = loss
        self.am_head = nn.Linear(joint_dim, num_classes)
        self.lm_head = nn.Linear(joint_dim, num_classes)
        self.register_buffer("batches", torch.zeros((), dtype=torch.int64))

    def forward(
        self, encoded: Tensor, predicted: Tensor, *supervision: Tensor, joiner: Joiner
    ) -> Objective:
        """The arguments are those of `PrunedTransducerLoss`."""
        am, lm = self.am_head(encoded), self.lm_head(predicted)
        objective = self.loss(
            encoded, predicted, *supervision, joiner=joiner, am=am, lm=lm, step=self.batches
        )
        self.batches += 1
        return objective


class TransducerModel(Model):
    """A transducer. It is also the `TransducerScorer` of the frames that `infer` returns.

    Args:
        predictor: "stateless" or "lstm".
        context: the tokens that a stateless predictor sees.
        lstm_layers: the depth of an LSTM predictor.
        predictor_dropout: on the predictor's output. On a small corpus, it keeps the model from
            learning the transcripts by heart and ignoring the audio.
        joint_dim: the joint's width, to which the time and memory of the loss are proportional.
        ctc_weight: the weight of a CTC loss on the encoder, which finds alignments sooner.
        prune_range: train with `PrunedTransducerLoss`, on so many positions in the text at each
            frame. None trains on all alignments. Evaluation always sums over all of them.
        prune_warmup: the training batches over which the pruned loss takes over from the simple.
    """

    searches = ("beam", "greedy")
    beam_settings = ("merge", "force_final_blank", "length_normalization")
    scores_classes = False
    needs_frame_per_token = False

    def __init__(
        self,
        encoder: Encoder,
        num_classes: int,
        *,
        predictor: str = "stateless",
        predictor_dim: int = 128,
        context: int = 2,
        lstm_layers: int = 1,
        predictor_dropout: float = 0.2,
        joint_dim: int = 128,
        ctc_weight: float = 0.3,
        prune_range: int | None = None,
        prune_warmup: int = 2000,
        backend: str = "auto",
    ) -> None:
        super().__init__(encoder)
        if predictor not in ("stateless", "lstm"):
            raise InputError(f"model.predictor is {predictor!r}. Use 'stateless' or 'lstm'.")
        if min(predictor_dim, context, lstm_layers, joint_dim) < 1:
            raise InputError(
                "model.predictor_dim, context, lstm_layers and joint_dim must each be at least 1."
            )
        if not 0 <= predictor_dropout < 1:
            raise InputError(
                f"model.predictor_dropout is {predictor_dropout}. Give a rate from 0 to below 1."
            )
        check_backend_name(backend)
        self.backend = backend
        self.predictor = (
            StatelessPredictor(num_classes, predictor_dim, context)
            if predictor == "stateless"
            else LstmPredictor(num_classes, predictor_dim, lstm_layers)
        )
        self.dropout = nn.Dropout(predictor_dropout)
        self.project_encoder = nn.Linear(encoder.output_dim, joint_dim)
        self.project_predictor = nn.Linear(predictor_dim, joint_dim, bias=False)
        self.head = nn.Linear(joint_dim, num_classes)
        self.ctc_weight = check_coefficient("model.ctc_weight", ctc_weight)
        self.ctc_head = nn.Linear(encoder.output_dim, num_classes) if ctc_weight else None
        self.ctc_loss = CtcLoss(backend=backend)
        self.pruning = None
        if prune_range is not None:
            check_integer("model.prune_range", prune_range, 2)
            check_integer("model.prune_warmup", prune_warmup, 0)
            loss = PrunedTransducerLoss(prune_range, warmup_steps=prune_warmup, backend=backend)
            self.pruning = Pruning(loss, joint_dim, num_classes)

    def infer(self, batch: Batch) -> Outputs:
        """The scores are the joint's input, (batch, frames, joint_dim)."""
        encoded, lengths = self.encode(batch)
        outputs = Outputs(self.project_encoder(encoded), lengths)
        if self.ctc_head is not None:
            outputs.others["ctc"] = _log_softmax(self.ctc_head(encoded))
        return outputs

    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        lengths, targets, target_lengths = scorable_targets(batch, outputs.lengths)
        tokens = functional.pad(targets.to(outputs.scores.device, non_blocking=True), (1, 0))
        predicted, _ = self._predict(tokens, self.initial_state(len(tokens), tokens.device))
        inputs = outputs.scores, predicted, lengths, targets, target_lengths
        if self.training and self.pruning is not None:
            output = self.pruning(*inputs, joiner=self._logits)
        else:
            output = unpruned_objective(
                *inputs, joiner=self._logits, classes=self.head.out_features, backend=self.backend
            )
        objectives = {"output": output}
        if self.ctc_head is not None:
            ctc = self.ctc_loss(outputs.others["ctc"], lengths, targets, target_lengths)
            ctc.loss = self.ctc_weight * ctc.loss
            objectives["ctc"] = ctc
        return objectives

    def frame_scores(self, outputs: Outputs) -> Tensor | None:
        """Its own posteriors depend on the tokens so far, so its CTC head's stand in."""
        return outputs.others.get("ctc")

    def transducer_scorer(self) -> TransducerScorer:
        return self

    def initial_state(self, count: int, device: torch.device) -> State:
        return self.predictor.initial_state(count, device)

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """(rows,) to (rows, joint_dim), and the new state."""
        predictions, state = self._predict(tokens[:, None], state)
        return predictions[:, 0], state

    def join(self, encoded: Tensor, prediction: Tensor) -> Tensor:
        """Two (..., joint_dim) that broadcast, to (..., classes) log-probabilities."""
        return _log_softmax(self._logits(encoded, prediction))

    def _logits(self, encoded: Tensor, prediction: Tensor) -> Tensor:
        return self.head((encoded + prediction).relu_())

    def _predict(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        outputs, state = self.predictor(tokens, state)
        return self.project_predictor(self.dropout(outputs)), state


def _log_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
