# @package _global_
defaults:
  - an4_base
  - override /model: ctc

decode:
  lm: corpus
