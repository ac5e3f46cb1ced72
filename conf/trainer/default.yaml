# One device. Any argument of Lightning's `Trainer` may be set, such as `trainer.max_steps` or
# `trainer.max_time`. Give an object by its `_target_`.
accelerator: auto  # `cpu` or `cuda`. `auto` uses an NVIDIA GPU if there is one.
devices: 1  # How many devices. For more than one, choose `trainer=ddp`.
# How many passes over the training data. `auto` picks enough to see 20 hours of audio: at least 40,
# and at most 100. With `trainer.max_steps`, `auto` is no limit.
max_epochs: auto
# The network's precision in training, such as `32-true` or `bf16-mixed`. `auto` is bfloat16 where
# the hardware has it. `null` is `auto` on a GPU, and `32-true` on CPU. Losses are always computed
# in float32.
precision: null
gradient_clip_val: 5.0  # The greatest norm of the gradient per frame. 0 turns clipping off.
accumulate_grad_batches: 1  # How many batches make one update.
num_sanity_val_steps: 0  # How many validation batches are tried before training starts.
log_every_n_steps: 10  # How often the `step/` metrics are logged, in updates.
