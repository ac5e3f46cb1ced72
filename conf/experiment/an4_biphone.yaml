# @package _global_
defaults:
  - an4_chain

lang:
  context: biphone
