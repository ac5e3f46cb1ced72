# @package _global_
# LF-MMI as Kaldi has it, with a phone LM, and the default network.
defaults:
  - override /data: an4
  - override /model: chain

loader:
  max_frames: 5000
decode:
  lm: corpus
trainer:
  max_epochs: 40
