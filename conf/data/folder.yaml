# Audio files, each beside a .lab, .txt or subtitle file of the same name. A subfolder is a speaker.
kind: folder
train: null
weights: null  # How often an epoch sees each entry of train, such as [1, 0.5]. Null: once each.
val: null  # By default, val_fraction of train is held out.
test: null  # A folder, a list of them, or {name: folder, ...}.
unlabeled: null  # Audio without transcripts, that the model of finetune_from labels and learns from.
val_fraction: 0.05
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
