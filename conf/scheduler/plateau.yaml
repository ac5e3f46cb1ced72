# Start at `optim.lr`, and lower it whenever a validation metric stops improving.
_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
monitor: val/log_prob
mode: max  # `max` if higher is better, or else `min`.
factor: 0.5  # What the learning rate is multiplied by.
patience: 1  # How many epochs without improvement are tolerated.
