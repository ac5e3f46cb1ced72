# Carnegie Mellon University's AN4, with its own lexicon and unigram LM.
kind: an4
root: null  # The folder with etc/ and wav/. With none, the corpus is downloaded.
download_dir: null  # By default ~/.cache/lfmmi.
url: https://github.com/cmusphinx/an4/archive/b567d13.tar.gz
unlabeled: null  # Audio without transcripts, that the model of finetune_from labels and learns from.
val_fraction: 0.05  # Held out of training when there is no validation set; 0 for none.
normalize_text: false  # Lower-case, and remove punctuation and bracketed noises.
