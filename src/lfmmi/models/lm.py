"""Neural language models over a `Lang`'s tokens. Token 0 starts and ends each sentence."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lfmmi.batch import Batch
from lfmmi.decoding.tokens.hypothesis import Hypothesis
from lfmmi.decoding.tokens.protocols import State
from lfmmi.errors import InputError
from lfmmi.losses.autograd import to_device
from lfmmi.losses.objective import Objective
from lfmmi.models.base import Model, Outputs, SentenceLm
from lfmmi.models.layers import run_lstm, without_cudnn_attention

_TOKENS_AT_ONCE = 4096


class LanguageModel(Model):
    """An LSTM or Transformer language model, which is also a `TokenLm` for shallow fusion.

    Args:
        architecture: "lstm" or "transformer".
        heads: a Transformer's attention heads.
        context: how many earlier tokens each Transformer layer sees. Sentences can be longer.
    """

    takes_audio = False
    searches = ()
    needs_frame_per_token = False

    def __init__(
        self,
        num_classes: int,
        *,
        architecture: str = "lstm",
        dim: int = 256,
        layers: int = 2,
        heads: int = 4,
        context: int = 128,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        if architecture not in ("lstm", "transformer"):
            raise InputError(
                f"model.architecture is 'lstm' or 'transformer', not {architecture!r}."
            )
        if min(dim, layers, heads, context) < 1 or not 0 <= dropout < 1:
            raise InputError(
                "model.dim, layers, heads and context must be at least 1, and dropout in [0, 1)."
            )
        self.embedding = nn.Embedding(num_classes, dim)
        self.dropout = nn.Dropout(dropout)
        self.body = (
            _Lstm(dim, layers, dropout)
            if architecture == "lstm"
            else _Transformer(dim, layers, heads, context, dropout)
        )
        self.norm = nn.LayerNorm(dim)
        self.head = nn.Linear(dim, num_classes)

    def infer(self, batch: Batch) -> Outputs:
        assert batch.targets is not None and batch.target_lengths is not None
        return Outputs(self._read(F.pad(batch.targets, (1, 0)))[0], batch.target_lengths + 1)

    def objectives(self, outputs: Outputs, batch: Batch) -> dict[str, Objective]:
        assert batch.targets is not None
        log_prob = _sum_targets(outputs.scores, batch.targets, outputs.lengths)
        log_prob = log_prob.masked_fill(~to_device(batch.scorable, log_prob.device), -torch.inf)
        valid = log_prob.isfinite()
        loss = -torch.where(valid, log_prob, 0).sum()
        frames = to_device(outputs.lengths, log_prob.device)
        return {"output": Objective(loss, log_prob.detach(), frames, valid)}

    def token_lm(self) -> SentenceLm:
        return self

    def initial_state(self, count: int, device: torch.device) -> State:
        return self.body.initial_state(self.head.weight.new_zeros(count, device=device))

    def step(self, tokens: Tensor, state: State) -> tuple[Tensor, State]:
        """Read `tokens` (rows,) and return the next one's log-probabilities (rows, classes)."""
        log_probs, state = self._read(tokens[:, None], state)
        return log_probs[:, 0], state

    @torch.no_grad()
    def sentence_log_probs(self, sentences: Sequence[Sequence[int]]) -> list[float]:
        """Return log P(tokens, end) of each sentence, in nats. Call `eval()` first."""
        scores = [0.0] * len(sentences)
        pending = sorted(range(len(sentences)), key=lambda row: len(sentences[row]))
        while pending:
            count = max(1, _TOKENS_AT_ONCE // (len(sentences[pending[-1]]) + 1))
            rows = pending[-count:]
            del pending[-count:]
            tokens = [torch.tensor(sentences[row], dtype=torch.int64) for row in rows]
            targets = nn.utils.rnn.pad_sequence(tokens, batch_first=True)
            lengths = torch.tensor([len(row) + 1 for row in tokens])
            sums = _sum_targets(self._read(F.pad(targets, (1, 0)))[0], targets, lengths)
            for row, score in zip(rows, sums.tolist(), strict=True):
                scores[row] = score
        return scores

    def rescore(
        self,
        n_best: Sequence[Sequence[Hypothesis]],
        *,
        lm_weight: float = 0.3,
        insertion_bonus: float = 0.0,
        respell: Callable[[list[int]], list[int] | None] = list,
    ) -> list[list[Hypothesis]]:
        """Add this model's weighted score to each utterance's n-best list, and sort it again.

        Args:
            insertion_bonus: added for each of a hypothesis's own tokens.
            respell: turns those into this model's tokens, if the two have different units.
                Where it gives None the hypothesis is dropped, unless that would leave none.
        """
        encoded = [[(old, respell(old.tokens)) for old in row] for row in n_best]
        sentences = [tokens for row in encoded for _, tokens in row if tokens is not None]
        scores = iter(self.sentence_log_probs(sentences))

        def rescored(old: Hypothesis) -> Hypothesis:
            gain = lm_weight * next(scores) + insertion_bonus * len(old.tokens)
            return replace(old, score=old.score + gain)

        lists = ([rescored(old) for old, tokens in row if tokens is not None] for row in encoded)
        return [
            sorted(new, key=lambda hypothesis: -hypothesis.score) or list(old)
            for new, old in zip(lists, n_best, strict=True)
        ]

    def _read(self, tokens: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Turn `tokens` (rows, steps) into log-probabilities (rows, steps, classes)."""
        embedded = self.dropout(self.embedding(to_device(tokens, self.head.weight.device)))
        hidden, state = self.body(embedded, state)
        return self.head(self.dropout(self.norm(hidden))).float().log_softmax(-1), state


def _sum_targets(log_probs: Tensor, targets: Tensor, lengths: Tensor) -> Tensor:
    """Sum `log_probs` (batch, tokens + 1, classes) at `targets` (batch, tokens) and at the end.

    `lengths` (batch,) count the end, which is the first zero of a target's padding.
    """
    wanted = to_device(F.pad(targets, (0, 1)), log_probs.device)
    chosen = log_probs.gather(2, wanted[..., None])[..., 0]
    inside = torch.arange(chosen.shape[1]) < lengths[:, None]
    return torch.where(to_device(inside, chosen.device), chosen, 0).sum(1)


class _Lstm(nn.Module):
    def __init__(self, dim: int, layers: int, dropout: float) -> None:
        super().__init__()
        between_layers = dropout if layers > 1 else 0.0
        self.lstm = nn.LSTM(dim, dim, layers, batch_first=True, dropout=between_layers)

    def initial_state(self, like: Tensor) -> State:
        zeros = like.new_zeros(len(like), self.lstm.num_layers, self.lstm.hidden_size)
        return zeros, zeros

    def forward(self, inputs: Tensor, state: State | None) -> tuple[Tensor, State]:
        return run_lstm(self.lstm, inputs, state)


class _Transformer(nn.Module):
    """Causal attention over a sliding window, with a bias linear in the distance (ALiBi).

    Nothing depends on absolute position, so the state is the window's keys and values: it has one
    shape at every step, and stepping gives what a whole sentence gives.
    """

    def __init__(self, dim: int, layers: int, heads: int, context: int, dropout: float) -> None:
        super().__init__()
        if dim % heads:
            raise InputError(f"model.dim ({dim}) must be a multiple of model.heads ({heads}).")
        self.dim, self.heads, self.context = dim, heads, context
        self.blocks = nn.ModuleList(_Block(dim, heads, dropout) for _ in range(layers))

    def initial_state(self, like: Tensor) -> State:
        """Return each row's number of tokens read, then each layer's keys and values."""
        memory = like.new_zeros(len(like), self.context, 2 * self.dim)
        return like.new_zeros(len(like), dtype=torch.int64), *[memory] * len(self.blocks)

    def forward(self, inputs: Tensor, state: State | None) -> tuple[Tensor, State]:
        empty = inputs.new_zeros(len(inputs), 0, 2 * self.dim)
        # Whole sentences all start at 0, so one bias serves the batch.
        seen, *memories = state or (empty.new_zeros(1).long(), *[empty] * len(self.blocks))
        outputs = []
        # A window at a time, so that memory is linear in a sentence's length.
        for hidden in inputs.split(self.context, dim=1):
            bias = self._bias(seen, memories[0].shape[1], hidden.shape[1])
            for layer, block in enumerate(self.blocks):
                hidden, memory = block(hidden, memories[layer], bias)
                memories[layer] = memory[:, -self.context :]
            outputs.append(hidden)
            seen = seen + hidden.shape[1]
        return torch.cat(outputs, dim=1), (seen, *memories)

    def _bias(self, seen: Tensor, past: int, steps: int) -> Tensor:
        """Return (rows, heads, steps, past + steps), for rows that have read `seen` tokens."""
        keys = torch.arange(-past, steps, device=seen.device)
        distance = keys[past:, None] - keys
        is_masked = (distance < 0) | (distance > self.context) | (keys < -seen[:, None, None, None])
        slopes = 2 ** (-8 * torch.arange(self.heads, device=seen.device) / self.heads)
        return torch.where(is_masked, -torch.inf, -slopes[:, None, None] * distance)


class _Block(nn.Module):
    def __init__(self, dim: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, 3 * dim, bias=False))
        self.merge = nn.Sequential(nn.Linear(dim, dim), nn.Dropout(dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(dim),
            nn.Linear(dim, 4 * dim),
            nn.GELU(),
            nn.Linear(4 * dim, dim),
            nn.Dropout(dropout),
        )

    def forward(self, hidden: Tensor, memory: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """Take `hidden` (rows, steps, dim) and earlier keys and values (rows, past, 2 * dim)."""
        queries, new = self.project(hidden).tensor_split([hidden.shape[2]], dim=2)
        memory = torch.cat([memory.to(new.dtype), new], dim=1)
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (queries, *memory.chunk(2, dim=2))
        )
        with without_cudnn_attention():
            attended = F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        hidden = hidden + self.merge(attended.transpose(1, 2).flatten(2))
        return hidden + self.feed_forward(hidden), memory
