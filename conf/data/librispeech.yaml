# LibriSpeech (960 hours), with the official lexicon and language model.
kind: librispeech
root: null  # The folder with the corpus's parts and `lm/`. `null` downloads them.
# The parts to train on, as folders in `data.root`.
train: [train-clean-100, train-clean-360, train-other-500]
weights: null
val: [dev-clean, dev-other]  # The parts to validate on.
test: [test-clean, test-other]  # The parts to test on.
lm: 3-gram.pruned.3e-7.arpa.gz  # The file in `lm/` that `decode.lm=corpus` means.
download_dir: null
url: https://www.openslr.org/resources
unlabeled: null
val_fraction: 0.05
normalize_text: false
