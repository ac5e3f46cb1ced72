kind: lm
architecture: lstm  # Or transformer.
dim: 256
layers: 2
heads: 4  # This and the next are for transformers.
context: 128  # Earlier tokens that each layer sees. Sentences can be longer.
dropout: 0.1
