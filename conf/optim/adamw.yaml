# AdamW, or the optimiser that `_target_` names. Further keys, such as `betas`, are its arguments.
lr: 3.0e-3  # The peak.
weight_decay: 0.1  # Of matrices only.
warmup: 0.15  # The fraction of training spent rising.
final_lr_scale: 0.01  # The first and last rates, as a fraction of the peak.
encoder_lr_scale: 1.0  # The encoder's rate, as a fraction of the others'.
freeze_encoder: 0.0  # The fraction of training before the encoder's parameters change.
max_bad_steps: 20  # Stop after this many skipped updates in a row.
