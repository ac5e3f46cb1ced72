# @package _global_
defaults:
  - an4_base
  - override /model: transducer

model:
  context: 3
