# @package _global_
# CTC on AN4, decoded with the corpus's language model.
defaults:
  - an4_base
  - override /model: ctc

features:
  normalize: mean  # Of the whole utterance, so the model does not stream.
decode:
  lm: corpus
