# A neural language model, trained on text alone, for `decode.rescore_lm` or `decode.token_lm`.
kind: lm
architecture: lstm  # `lstm` or `transformer`.
dim: 256  # The width of the embeddings and layers.
layers: 2  # The number of layers.
heads: 4  # For a transformer: the number of attention heads.
context: 128  # For a transformer: how many earlier tokens each layer sees. Sentences may be longer.
dropout: 0.1  # The dropout rate.
