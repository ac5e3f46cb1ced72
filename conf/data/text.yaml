# Plain or compressed text, a sentence a line, for model=lm.
kind: text
train: null
val: null
test: null  # Or several, by name: {news: a.txt, books: b.txt.gz}
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
