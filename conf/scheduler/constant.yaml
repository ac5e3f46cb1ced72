# A linear rise over optim.warmup, then optim.lr to the end.
shape: constant
