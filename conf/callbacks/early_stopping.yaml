# Stop when a validation metric no longer improves.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/wer  # The metric to watch.
  mode: min  # `min` if lower is better, or else `max`.
  patience: 3  # How many validations without improvement end the training.
