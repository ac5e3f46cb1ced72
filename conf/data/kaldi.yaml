# Kaldi data directories. The settings from `numerators` on train with Kaldi's own graphs, instead
# of building graphs from the transcripts.
kind: kaldi
train: null
weights: null
val: null
test: null
unlabeled: null
val_fraction: 0.05
normalize_text: false

# How `cmvn.scp` normalises stored features: `mean`, `mean_variance` or `none`. Give the same in
# evaluation.
cmvn: mean
# Run the shell commands that `wav.scp` or a manifest holds. Allow this only for files that you
# trust.
allow_pipes: false

# Each utterance's graph: an scp file, an archive, a pattern such as `fst.*.scp`, or a list. They
# are looked up by id for every set. Labels are pdf + 1, or transition ids if there is a
# `transition_model`.
numerators: null
# Alignments in transition ids, at the model's output frame rate. They are given as `numerators`
# are.
alignments: null
denominator: null  # Kaldi's `den.fst`.
# Kaldi's `normalization.fst`. `null` computes it from the denominator, which gives a path's first
# arc a little more weight than Kaldi's file does.
normalization: null
# Kaldi's `0.trans_mdl` or `final.mdl`. It gives the number of pdfs, so give it if Kaldi is to
# decode.
transition_model: null
