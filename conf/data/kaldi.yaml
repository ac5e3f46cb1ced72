# Kaldi data directories; see docs/kaldi.md.
kind: kaldi
train: null
weights: null  # How often an epoch sees each entry of train, such as [1, 0.5]. Null: once each.
val: null # By default, val_fraction of train is held out.
test: null # A directory, a list of them, or {name: directory, ...}.
unlabeled: null  # Audio without transcripts, that the model of finetune_from labels and learns from.
val_fraction: 0.05
normalize_text: false

cmvn: mean # What cmvn.scp is used for: mean, mean_variance or none.
allow_pipes: false # Whether to run the commands in wav.scp.

# Kaldi's own graphs, instead of those built from the transcripts. Numerators and alignments are
# each a file, a pattern such as fst.*.scp, or a list, and are looked up by id for every split.
numerators: null # Labels are pdf + 1, or transition ids if there is a transition_model.
alignments: null # Transition ids, at the model's output frame rate.
denominator: null # den.fst
normalization: null # normalization.fst; by default it is computed from the denominator.
transition_model: null # 0.trans_mdl or final.mdl
