# A linear rise over optim.warmup, then a linear fall to optim.final_lr_scale.
shape: linear
