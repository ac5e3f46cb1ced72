# @package _global_
defaults:
  - an4_base
  - override /model: ctc

features:
  normalize: mean  # Of the whole utterance, so the model does not stream.
decode:
  lm: corpus
