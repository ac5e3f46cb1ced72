# auto: graph for chain models, phone units, or a given lm, graph, rescore_lm, phrases or
# spelling_cost; beam for transducers or a given token_lm; otherwise greedy. none turns decoding off.
method: auto
nbest: null  # How many alternatives. Null: none from a graph, and a beam search's whole beam.

# Graph decoding.
lm: null  # An ARPA or text file, or `corpus` for the corpus's own. Null: the training text.
lm_order: 3  # Of an LM that is estimated from text.
graph: null  # A graph from `lfmmi graph`, or Kaldi's HCLG.fst with the next two.
transition_model: null
words: null  # Null: the words.txt beside HCLG.fst.
beam: 15.0
max_active: 2000  # The most hypotheses in a frame. One that carries the LM's state counts as four.
min_active: 200  # Hypotheses that a frame keeps, whatever the beam.
lm_weight: 1.0
insertion_penalty: 0.0  # A cost for each word.
silence_penalty: 0.0  # A cost for each pause, for chain models of phones, words or subwords.
lattice_beam: 8.0  # How far a lattice's sentences may be behind the best. 0: the best path alone.
widen_beams: false  # Use the default beams when nbest, phrases or lattices need them, as hf: models do.
confidence_scale: 0.8  # Of the costs behind confidences. Lower makes them less extreme.
rescore_lm: null  # An ARPA file, a model=lm checkpoint, or hf:NAME_OR_FOLDER.
rescore_weight: 0.6  # Its share of the LM cost. 1 takes the first pass's LM out.
phrases: null  # A file of words and phrases to favour, one a line, such as `NEW YORK :2.5`.
phrase_weight: 5.0  # The reward for each word of a phrase that has no weight of its own.
spelling_cost: null  # Lets characters or subwords spell a word that the LM lacks, at this a token.

# Beam search over tokens.
beam_size: 8
token_lm: null  # The checkpoint of a model=lm run with the same units.
token_lm_use: fusion  # Or rescoring, of the finished n-best list.
token_lm_weight: 0.3
insertion_bonus: 0.0  # A reward for each token.
merge: true  # The last three are for transducers.
force_final_blank: true
length_normalization: 0.0
