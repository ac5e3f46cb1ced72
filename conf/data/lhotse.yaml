# Lhotse manifests. Each set is a manifest of cuts, a manifest of supervisions beside its
# recordings, a Shar folder, or a list of these.
kind: lhotse
train: null
weights: null
val: null
test: null
allow_pipes: false
unlabeled: null
val_fraction: 0.05
normalize_text: false
