# @package _global_
# LF-MMI on AN4 as Kaldi has it, with a phone language model as the denominator.
defaults:
  - override /data: an4
  - override /model: chain

features:
  normalize: mean  # Of the whole utterance, so the model does not stream.
loader:
  max_frames: 5000
decode:
  lm: corpus
trainer:
  max_epochs: 40
