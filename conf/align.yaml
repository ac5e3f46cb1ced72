# The settings of `lfmmi align`. Those without a comment mean what they do in train.yaml.
defaults:
  - _self_
  - data: digits

checkpoint: ???  # The trained model that aligns.
# One recording to align, with `text` or `text_file`. Without it, the test set of `data` is aligned.
audio: null
text: null  # What is said in `audio`.
text_file: null  # A file with what is said in `audio`: prose, a transcript or subtitles.
channel: null  # Which channel of `audio` to use, from 0. `null` averages them all.
# The text's language, for reading numerals aloud and for Turkish capitals: `zh`, or any language of
# the num2words package.
language: en
lang:
  lexicon: null  # A file of pronunciations that add to the model's, or replace them.
  # Guess the pronunciation of words that the lexicon lacks, even if the model was not trained with
  # `lang.g2p`.
  g2p: false
  # A word of the lexicon that stands for those that it lacks. `null` uses a filler that matches any
  # speech.
  unknown_word: null
# `true` trusts the text, and places every word of a recording of up to 10 minutes. `false` also
# looks for speech and text that do not match. `null` trusts an utterance of up to a minute whose
# words are all known, unless it comes from `text_file` or `data=folder`.
forced: null
# Also cut the recordings into short utterances to train on, listed in the Lhotse manifest
# `cuts.jsonl.gz`.
cuts: false
# With `cuts`, a phrase is left out if one of its words has an alignment score below this.
min_score: -3.0
# The folder for the times, subtitles and TextGrids. By default it is under `runs/`.
out_dir: runs/align-${overrides_digest:}
# Also replace files in `out_dir` that no alignment wrote, or that have been edited.
overwrite: false
imports: []
device: cpu  # Where the network runs, such as `cuda`.
