# Synthetic connected digits, made on first use. Test voices are not among the training voices.
kind: digits
train_utterances: 270
test_utterances: 90
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
