# AdamW on one cycle: a linear rise, then a cosine fall.
lr: 3.0e-3  # The peak.
weight_decay: 0.1  # Of matrices only.
warmup: 0.15  # The fraction of training spent rising.
final_lr_scale: 0.01  # The first and last rates, as a fraction of the peak.
max_bad_steps: 20  # Stop after this many skipped updates in a row.
