# auto: graph for chain models, phone units, or a given lm or graph; beam for transducers or a given
# token_lm; otherwise greedy. none turns decoding off.
method: auto

# Graph decoding.
lm: null  # An ARPA or text file, or `corpus` for the corpus's own. Null: the training text.
lm_order: 3  # Of an LM that is estimated from text.
graph: null  # A graph from `lfmmi graph`, or Kaldi's HCLG.fst with the next two.
transition_model: null
words: null  # Null: the words.txt beside HCLG.fst.
beam: 15.0
max_active: 2000
lm_weight: 1.0
insertion_penalty: 0.0  # A cost for each word.

# Beam search over tokens.
beam_size: 8
token_lm: null  # The checkpoint of a model=lm run with the same units.
token_lm_use: fusion  # Or rescoring, of the finished n-best list.
token_lm_weight: 0.3
insertion_bonus: 0.0  # A reward for each token.
merge: true  # The last three are for transducers.
force_final_blank: true
length_normalization: 0.0
