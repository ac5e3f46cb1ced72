# Synthetic connected digits, made on first use. Test voices are not among the training voices.
kind: digits
train_utterances: 270
test_utterances: 90
unlabeled: null  # Audio without transcripts, that the model of finetune_from labels and learns from.
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
