# @package _global_
# LF-MMI on AN4, a 40-minute corpus of spelt names and numbers.
defaults:
  - an4_base
  - override /model: chain

lang:
  denominator: word_loop  # AN4 has 99 words, and its LM gives each the same probability.
  homophone_min_count: 20  # For OH, which sounds like O.
decode:
  lm: corpus
