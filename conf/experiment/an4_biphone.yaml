# @package _global_
# `an4_phone_lm`, with units that depend on the previous phone.
defaults:
  - an4_phone_lm

lang:
  context: biphone
trainer:
  check_val_every_n_epoch: 5
