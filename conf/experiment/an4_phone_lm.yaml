# @package _global_
# LF-MMI as Kaldi has it, with a phone LM, and the default network.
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
