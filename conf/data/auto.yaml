# Each set is a Kaldi data directory, a Lhotse or NeMo manifest, a Shar folder, a Common Voice
# table, a folder of recordings, or a list of any of these.
# For a corpus that register_corpus added, set data.kind to its name, and add its own settings.
kind: auto
train: null
weights: null  # How often an epoch sees each entry of train, such as [1, 0.5]. Null: once each.
val: null
test: null  # Or several, by name: {clean: a.jsonl.gz, other: data/other}
unlabeled: null  # Audio without transcripts, that the model of finetune_from labels and learns from.
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
