"""A GPT-2 with random weights, and a tokenizer of twelve tokens."""

import torch


def tiny_gpt():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    tokens = ["<|end|>", "Ġ", "a", "b", "c", "A", "B", "C", "Ġa", "Ġb", "ĠC", ","]
    merges = [("Ġ", "a"), ("Ġ", "b"), ("Ġ", "C")]
    tokenizer = Tokenizer(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    torch.manual_seed(0)
    sizes = {"vocab_size": 12, "n_positions": 32, "n_embd": 8, "n_layer": 2, "n_head": 2}
    config = GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<|end|>")
    return GPT2LMHeadModel(config).eval(), wrapped
