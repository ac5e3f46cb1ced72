# Muon for matrices, and AdamW for the rest. Each step is slower, but far fewer are needed. It takes
# all the settings of `adamw`.
defaults:
  - adamw

_target_: lfmmi.training.muon.Muon
lr: 5.0e-3
momentum: 0.9  # The momentum of the matrices' updates.
