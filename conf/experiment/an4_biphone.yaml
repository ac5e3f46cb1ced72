# @package _global_
defaults:
  - an4_phone_lm

lang:
  context: biphone
trainer:
  check_val_every_n_epoch: 5
