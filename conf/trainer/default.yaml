# Any argument of Lightning's Trainer may be set here, an object by its `_target_`.
accelerator: auto
devices: 1
max_epochs: auto  # 40, or up to 100 for a small corpus; no limit if max_steps is given.
precision: null  # 32-true on CPU. On a GPU, auto: bf16-mixed where the hardware has it.
gradient_clip_val: 5.0
accumulate_grad_batches: 1
num_sanity_val_steps: 0
log_every_n_steps: 10
