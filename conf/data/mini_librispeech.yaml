# Mini LibriSpeech (5 hours), with the official lexicon and language model.
kind: librispeech
root: null  # The folder with the corpus's parts and `lm/`. `null` downloads them.
train: [train-clean-5]  # The parts to train on, as folders in `data.root`.
weights: null
val: null
test: [dev-clean-2]  # The parts to test on.
lm: 3-gram.pruned.3e-7.arpa.gz
download_dir: null
url: https://www.openslr.org/resources
unlabeled: null
val_fraction: 0.05
normalize_text: false
