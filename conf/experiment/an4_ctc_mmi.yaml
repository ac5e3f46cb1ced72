# @package _global_
# `an4_phone_lm`, with CTC's blank and topology.
defaults:
  - an4_phone_lm

lang:
  topology: ctc
trainer:
  check_val_every_n_epoch: 5
