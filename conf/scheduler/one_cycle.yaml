# A linear rise over optim.warmup, then a cosine fall to optim.final_lr_scale.
shape: cosine
