# Each set is a CutSet manifest, a supervisions manifest beside its recordings, or a list of manifests.
kind: lhotse
train: null
weights: null  # How often an epoch sees each entry of train, such as [1, 0.5]. Null: once each.
val: null
test: null  # Or several, by name: {clean: a.jsonl.gz, other: b.jsonl.gz}
allow_pipes: false  # Whether to run the shell commands that a manifest holds.
unlabeled: null  # Audio without transcripts, that the model of finetune_from labels and learns from.
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
