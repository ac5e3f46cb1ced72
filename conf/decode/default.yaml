# The settings from `lm` to `spelling_cost` are for graph decoding, and those after them for beam
# search.

# The search. `graph` looks for words of a word language model (LM), `beam` and `greedy` write any
# sequence of the model's units, and `none` turns decoding off. `auto` is `graph` for chain models
# and phone units, or if `lm`, `graph`, `rescore_lm`, `phrases` or `spelling_cost` is given; `beam`
# for transducers, or if `token_lm` is given; and otherwise `greedy`.
method: auto
# How many alternative transcripts to give. `null` gives none from graph decoding, and the whole
# beam from beam search.
nbest: null

# The word language model: an ARPA file, or a text to estimate one from. `corpus` is the one that
# comes with AN4 or LibriSpeech. `null` is the model's own, which a run estimates from its training
# transcripts.
lm: null
lm_order: 3  # The n-gram order of a language model that is estimated from text.
# A file from `lfmmi graph`, in place of `lm`. It may also be Kaldi's `HCLG.fst`, with
# `transition_model`.
graph: null
# With Kaldi's `HCLG.fst`: the `final.mdl` or `0.trans_mdl` that it was built for.
transition_model: null
words: null  # With Kaldi's `HCLG.fst`: its table of words. `null` is the `words.txt` beside it.
# A hypothesis is dropped when its log score is this far behind the best. Higher is slower, and may
# be more accurate.
beam: 15.0
# The most hypotheses kept in a frame. Except in Kaldi's graphs, each carries a state of the LM, and
# counts as four.
max_active: 2000
min_active: 200  # The fewest hypotheses kept in a frame, whatever `beam` is.
lm_weight: 1.0  # How much the language model counts, relative to the network's scores.
# A cost for each word. Raise it if there are too many insertions, or make it negative if there are
# too many deletions.
insertion_penalty: 0.0
silence_penalty: 0.0  # A cost for each pause, for chain models whose units are not characters.
# How far behind the best an alternative may be, to count in `nbest`, confidences and rescoring. 0
# keeps only the best. It is narrowed, with a message, past 500 arcs per frame.
lattice_beam: 8.0
# Return to the default beams whenever `nbest`, phrases or lattices need them. It is for models that
# decode with narrow beams, as `hf:` models do.
widen_beams: false
# Multiplies the scores from which word confidences are computed. Lower makes the confidences less
# extreme.
confidence_scale: 0.8
# A second, stronger language model, which reranks the alternatives: an ARPA file, a text, the
# checkpoint of a `model=lm` run, or `hf:NAME_OR_FOLDER`.
rescore_lm: null
# The share of `rescore_lm` in the language model's score. At 1, the first LM no longer counts.
rescore_weight: 0.6
# A file of words and phrases to favour (hotwords), one on each line. They need not be in the LM. A
# line may end with its own weight, as in `NEW YORK :2.5`.
phrases: null
# What each word of a phrase adds to the log score, unless its line has a weight.
phrase_weight: 5.0
# Lets a model of characters or subwords write words that the LM lacks, at this cost for each unit.
# `null` allows only the LM's words.
spelling_cost: null

beam_size: 8  # How many hypotheses beam search keeps.
# A neural language model for beam search: the checkpoint of a `model=lm` run with the same units.
token_lm: null
# `fusion` applies `token_lm` during the search, and `rescoring` only to the finished hypotheses.
token_lm_use: fusion
token_lm_weight: 0.3  # How much `token_lm` counts, relative to the network's scores.
# What each unit adds to the log score. It offsets the preference of `token_lm` for short
# transcripts.
insertion_bonus: 0.0
merge: true  # For transducers: add up the probabilities of hypotheses that have the same labels.
# For transducers: at the last frame, always consider ending a hypothesis, however unlikely that is.
force_final_blank: true
# For transducers: above 0, finished hypotheses are ranked by a score that is normalised for their
# length, which favours longer ones.
length_normalization: 0.0
