defaults:
  - adamw

_target_: torch.optim.SGD
lr: 0.1
momentum: 0.9
weight_decay: 1.0e-4
