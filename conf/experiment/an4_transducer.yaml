# @package _global_
defaults:
  - an4_base
  - override /model: transducer

features:
  normalize: mean  # Of the whole utterance, so the model does not stream.
model:
  context: 3
