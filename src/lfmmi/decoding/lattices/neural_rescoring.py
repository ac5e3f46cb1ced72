"""Neural LMs for `rescoring`. A lattice's words become a tree of tokens, each read only once."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lfmmi.errors import InputError
from lfmmi.support.arrays import Floats, Ints
from lfmmi.support.jit import cpu_has
from lfmmi.text.words import in_case

if TYPE_CHECKING:
    import torch

    from lfmmi.decoding.tokens.protocols import TokenLm
    from lfmmi.lang.lang import Lang

_MAX_BLOCK_TOKENS = 384
# The settings with which a model limits how far back in its input a token can look.
_WINDOW_SETTINGS = (
    "window_size",
    "sliding_window",
    "attention_chunk_size",
    "max_position_embeddings",
)


class _TokenTreeLm(ABC):
    context = 1
    max_arcs_per_word = 8
    _start: int
    _model: Any
    _device: Any = "cpu"

    def knows(self, word: str) -> bool:
        return bool(self._spell(word, first=True))

    def to(self, device: torch.device | str) -> None:
        self._model, self._device = self._model.to(device), device

    @abstractmethod
    def _spell(self, word: str, first: bool) -> Sequence[int]:
        """A word's tokens, or none if it has no score."""

    @abstractmethod
    def _log_probs(self, parent: Ints, token: Ints) -> Floats:
        """Score each token of a tree, (nodes,), after its ancestors. Node 0 is the start."""

    def costs(self, parents: Sequence[int], words: Sequence[str]) -> Floats:
        import torch

        nodes = {(-1, self._start): 0}
        spans: list[tuple[int, int]] = []
        for parent, word in zip(parents, words, strict=True):
            before = node = spans[parent][1] if parent >= 0 else 0
            for token in self._spell(word, first=before == 0):
                node = nodes.setdefault((node, token), len(nodes))
            spans.append((before, node))
        above, tokens = np.array(list(nodes)).T
        with torch.no_grad():
            totals = (-self._log_probs(above, tokens)).tolist()
        for node, parent in enumerate(above[1:].tolist(), 1):
            totals[node] += totals[parent]
        return np.array(
            [totals[last] - totals[before] if last != before else np.nan for before, last in spans]
        )


class TokenLmRescorer(_TokenTreeLm):
    """A `model=lm` checkpoint, whose units need not be the acoustic model's."""

    _start = 0

    def __init__(self, model: torch.nn.Module, lang: Lang) -> None:
        self._model, self._lang = model, lang

    def _spell(self, word: str, first: bool) -> Sequence[int]:
        if not word:
            return [0]
        units = self._lang.units
        if not (spellings := units.own_spellings(in_case(word, self._lang.case))):
            return []
        space = [units.separator] if units.separator and not first else []
        return [*space, *spellings[0].tokens]

    def _log_probs(self, parent: Ints, token: Ints) -> Floats:
        import torch

        lm: TokenLm = self._model.token_lm()
        scores = np.zeros(len(token))
        nodes, state = np.zeros(1, np.int64), lm.initial_state(1, self._device)
        while len(nodes):  # One depth at a time.
            log_probs, state = lm.step(torch.tensor(token[nodes], device=self._device), state)
            children = np.flatnonzero(np.isin(parent, nodes))
            rows = np.searchsorted(nodes, parent[children])
            scores[children] = log_probs[rows, token[children]].cpu().numpy()
            inner = np.isin(children, parent)
            nodes, state = children[inner], tuple(part[rows[inner]] for part in state)
        return scores


class CausalLmRescorer(_TokenTreeLm):
    """A Hugging Face causal LM. The tree is one sequence, in which a token sees only its ancestors.

    Such a model knows written text. So if the recogniser writes in one case, each word is given
    in the case that the tokenizer finds commonest. The model would end a sentence with
    punctuation, so the end keeps the first pass's cost.
    """

    def __init__(self, name: str, model: Any, tokenizer: Any, recase: bool) -> None:
        self._name, self._model, self._tokenizer, self._recase = name, model, tokenizer, recase
        self._spellings: dict[tuple[str, bool], list[int]] = {}
        starts = [tokenizer.bos_token_id, tokenizer.eos_token_id]
        if starts == [None, None]:
            raise InputError(f"{name}: its tokenizer has no token to start a text. Use another LM.")
        self._start = next(token for token in starts if token is not None)
        self._bfloat16 = False
        config = model.config.get_text_config()
        windows = [getattr(config, setting, None) for setting in _WINDOW_SETTINGS]
        self._window = min(filter(None, windows), default=sys.maxsize)
        self._check_tree_attention()

    def to(self, device: torch.device | str) -> None:
        import torch

        super().to(device)
        if torch.device(device).type == "cpu" and not self._bfloat16 and cpu_has("avx512bf16"):
            self._use_bfloat16()

    def _use_bfloat16(self) -> None:
        """Round the matrices, which are then several times faster. Sums stay in float32."""
        import torch

        head, embedding = self._model.get_output_embeddings(), self._model.get_input_embeddings()
        if not getattr(self._model.config, "final_logit_softcapping", None):
            # This changes no probability, and brings GPT-2's logits from near -100 to near 0.
            head.weight = torch.nn.Parameter(head.weight.data - head.weight.data.mean(0))
        for module in self._model.modules():
            for weight in module.parameters(recurse=False):
                looked_up = isinstance(module, torch.nn.Embedding) or weight is embedding.weight
                if weight.ndim == 2 and not looked_up:
                    weight.data = weight.data.bfloat16()
        self._bfloat16 = True

    def _spell(self, word: str, first: bool) -> Sequence[int]:
        if word and (word, first) not in self._spellings:
            forms = [word]
            if self._recase:
                forms = [word.capitalize()] if first else [word.capitalize(), word.lower()]
            # After another word, since tokenizers differ on where the space goes.
            lead = "" if first else "a "
            skip = len(self._encode(lead.strip()))
            options = [self._encode(lead + form)[skip:] for form in forms]
            # Commoner strings have fewer tokens, and lower ids.
            self._spellings[word, first] = min(options, key=lambda ids: (len(ids), sum(ids)))
        return self._spellings.get((word, first), [])

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _log_probs(self, parent: Ints, token: Ints) -> Floats:
        import torch

        paths: dict[int, tuple[int, ...]] = {-1: ()}
        for node in np.unique(parent[1:]).tolist():  # Leaves predict nothing.
            paths[node] = (*paths[parent[node]], node)
        limit = getattr(self._model.config, "max_position_embeddings", None)
        if limit and (longest := max(map(len, paths.values()))) > limit:
            raise InputError(
                f"{self._name} reads {limit} tokens, and an utterance has {longest}. "
                "Cut the audio into shorter utterances."
            )
        scores = np.zeros(len(token))
        for block, ancestors in self._blocks(paths):
            nodes = [*ancestors, *block]
            row = np.full(len(token), -1)
            row[nodes] = np.arange(len(nodes))
            logits = self._logits(token[nodes], [row[list(paths[node])] for node in nodes])
            children = np.flatnonzero(np.isin(parent, block))
            rows = row[parent[children]]
            # A few rows at a time stay in the processor's cache.
            totals = torch.cat([few.float().logsumexp(1) for few in logits.split(8)])
            scores[children] = (logits[rows, token[children]] - totals[rows]).cpu().numpy()
        return scores

    def _blocks(
        self, paths: dict[int, tuple[int, ...]]
    ) -> Iterator[tuple[list[int], tuple[int, ...]]]:
        """Yield runs of nodes in depth-first order, each with the ancestors that it needs.

        Local attention counts places in the input, not steps in the tree. So a block with branches
        must fit in the model's window, where every ancestor is seen. A longer one is a single path.
        """
        nodes = sorted(paths, key=paths.__getitem__)[1:]
        begin = 0
        while begin < len(nodes):
            ancestors = paths[nodes[begin]][:-1]
            end = begin + 1
            while end < len(nodes) and paths[nodes[end]][:-1] == paths[nodes[end - 1]]:
                end += 1
            end = max(end, begin + min(_MAX_BLOCK_TOKENS, self._window - len(ancestors)))
            yield nodes[begin:end], ancestors
            begin = end

    def _logits(self, tokens: Ints, visible: list[Ints]) -> torch.Tensor:
        """Return (tokens, vocabulary). `visible` has the places of each token's path."""
        import torch

        device, size = torch.device(self._device), len(tokens)
        inputs = {"input_ids": torch.tensor(tokens, device=device)[None]}
        if len(visible[-1]) < size:  # For a single path the model makes its own mask and window.
            mask = np.full((size, size), np.finfo(np.float32).min, np.float32)
            for index, places in enumerate(visible):
                mask[index, places] = 0
            positions = [len(places) - 1 for places in visible]
            inputs["position_ids"] = torch.tensor([positions], device=device)
            inputs["attention_mask"] = torch.tensor(mask, device=device)[None, None]
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, enabled=self._bfloat16):
            return self._model(**inputs, use_cache=False).logits[0]

    def _check_tree_attention(self) -> None:
        """A branch must not see its sibling, nor be moved by it."""
        tokens = np.array([self._start, 1, 2, 3, 4])
        try:
            alone = self._log_probs(np.array([-1, 0, 1]), tokens[[0, 3, 4]])[-1]
            gap = abs(self._log_probs(np.array([-1, 0, 1, 0, 3]), tokens)[-1] - alone)
        except (IndexError, RuntimeError, TypeError, ValueError):
            gap = np.inf
        if not gap < 1e-3:
            raise InputError(
                f"{self._name}: this architecture cannot be given an attention mask and "
                "positions. Use one that can, such as GPT-2, Llama or Qwen."
            )
