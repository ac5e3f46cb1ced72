# A linear rise during `optim.warmup`, then `optim.lr` to the end.
shape: constant
