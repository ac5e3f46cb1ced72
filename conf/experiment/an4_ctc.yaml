# @package _global_
defaults:
  - override /data: an4
  - override /model: ctc

decode:
  lm: corpus
trainer:
  max_epochs: 60
  check_val_every_n_epoch: 5
