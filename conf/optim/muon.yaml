# Muon for matrices, and AdamW for vectors. Slower steps, but far fewer of them.
defaults:
  - adamw

_target_: lfmmi.training.muon.Muon
lr: 5.0e-3
momentum: 0.9
