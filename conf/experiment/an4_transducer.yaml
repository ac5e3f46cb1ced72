# @package _global_
# A transducer on AN4.
defaults:
  - an4_base
  - override /model: transducer

features:
  normalize: mean  # Of the whole utterance, so the model does not stream.
model:
  context: 3
