early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/wer
  mode: min
  patience: 3  # Validations with no improvement.
