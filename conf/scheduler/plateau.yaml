# Starts at optim.lr. Any other `_target_` works alike, with `interval: step` or `epoch`.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
monitor: val/log_prob
mode: max
factor: 0.5
patience: 1
