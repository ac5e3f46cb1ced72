# Plain or compressed text with one sentence on each line, for `model=lm`.
kind: text
train: null
val: null
test: null
val_fraction: 0.05
normalize_text: false
