# Audio files, each beside a `.lab`, `.txt` or subtitle file of the same name. Each subfolder is a
# speaker.
kind: folder
train: null
weights: null
val: null
test: null
unlabeled: null
val_fraction: 0.05
normalize_text: false
