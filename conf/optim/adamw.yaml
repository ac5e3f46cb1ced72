# AdamW. `optim._target_=CLASS` names any other optimiser, and further keys, such as `optim.betas`,
# are its arguments.
lr: 3.0e-3  # The peak learning rate.
weight_decay: 0.1  # Weight decay, which applies to matrices but not to biases or scales.
warmup: 0.15  # The fraction of training during which the learning rate rises to its peak.
final_lr_scale: 0.01  # The first and last learning rates, as a fraction of the peak.
encoder_lr_scale: 1.0  # The encoder's learning rate, as a fraction of the other layers'.
freeze_encoder: 0.0  # The fraction of training before the encoder's weights start to change.
# An update whose gradient is not finite is skipped. Training stops after this many in a row.
max_bad_steps: 20
