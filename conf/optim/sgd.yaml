# Stochastic gradient descent with momentum. It takes all the settings of `adamw`.
defaults:
  - adamw

_target_: torch.optim.SGD
lr: 0.1
momentum: 0.9  # The momentum.
weight_decay: 1.0e-4
