# A linear rise during `optim.warmup`, then a linear fall to `optim.final_lr_scale`.
shape: linear
