# Synthetic spoken digits, which are made on first use. The test voices are not among the training
# voices.
kind: digits
train_utterances: 270  # How many utterances to make for training and validation.
test_utterances: 90  # How many to make for testing.
unlabeled: null
val_fraction: 0.05
normalize_text: false
