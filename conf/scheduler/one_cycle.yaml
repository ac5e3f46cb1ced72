# A linear rise during `optim.warmup`, then a cosine fall to `optim.final_lr_scale`.
shape: cosine
