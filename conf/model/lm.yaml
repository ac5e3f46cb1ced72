kind: lm
architecture: lstm  # Or transformer.
dim: 256
layers: 2
heads: 4  # This and the next are for transformers.
context: 128
dropout: 0.1
