# Mini LibriSpeech (5 hours), with the official lexicon and LM.
kind: librispeech
root: null  # The folder with the parts and lm/. With none, they are downloaded.
train: [train-clean-5]
weights: null  # How often an epoch sees each entry of train, such as [1, 0.5]. Null: once each.
val: null
test: [dev-clean-2]
lm: 3-gram.pruned.3e-7.arpa.gz  # The LM that decode.lm=corpus means.
download_dir: null  # By default ~/.cache/lfmmi.
url: https://www.openslr.org/resources
unlabeled: null  # Parts, or other audio, that the model of finetune_from labels and learns from.
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
