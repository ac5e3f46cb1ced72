# CTC. It can spell any word, and decodes with or without a language model.
defaults:
  - encoder: tdnnf
  - _self_

kind: ctc
# `standard`, or `simplified`, which needs no blank between two equal labels.
ctc_topology: standard
backend: auto
