defaults:
  - _self_
  - data: digits

checkpoint: ???
audio: null  # One file, with its `text` or `text_file`, instead of the test set of `data`.
text: null
text_file: null
channel: null  # Of `audio`, from 0. By default, the mean of them all.
language: en  # For numerals and Turkish capitals: zh, or one of num2words' languages.
lang:
  lexicon: null  # Pronunciations that add to the model's, or replace them.
  g2p: false  # Learn from the model's lexicon to pronounce OOV words, if it cannot yet.
  unknown_word: null  # Stands for OOV words, instead of a filler.
# Place every word, with no search for mismatches, in up to 10 minutes. By default this holds for
# an utterance of up to a minute that needs no filler, but not for `text_file` or `data=folder`.
forced: null
cuts: false  # Also write cuts.jsonl.gz, a Lhotse manifest of utterances to train on.
min_score: -3.0  # A word that scores less keeps its phrase out of them.
out_dir: runs/align-${overrides_digest:}
overwrite: false  # Also replace files in out_dir that are not an alignment's own, unchanged.
imports: []  # Modules of your own, which register encoders or features.
device: cpu
