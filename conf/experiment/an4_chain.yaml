# @package _global_
defaults:
  - override /data: an4
  - override /model: chain

decode:
  lm: corpus
