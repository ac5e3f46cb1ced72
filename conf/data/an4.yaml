# Carnegie Mellon University's AN4, with its own lexicon and language model.
kind: an4
root: null  # The folder with `etc/` and `wav/`. `null` downloads the corpus.
download_dir: null  # Where a download is kept. `null` is `~/.cache/lfmmi`.
url: https://github.com/cmusphinx/an4/archive/b567d13.tar.gz  # Where the corpus is downloaded from.
unlabeled: null
val_fraction: 0.05
normalize_text: false
