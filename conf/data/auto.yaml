# Recognises each set's format: a folder of recordings, a Kaldi data directory, a Lhotse or NeMo
# manifest, a Shar folder, a Common Voice table or a part of LibriSpeech. It also takes the settings
# of `data=kaldi`. For a corpus from `register_corpus`, set `data.kind` to its name.
kind: auto
# The training set: a path, or a list such as `[a,b]`. The ids of a list's utterances must all
# differ.
train: null
# How often an epoch sees each entry of `data.train`, such as `[1,0.5]`. `null` is once each.
weights: null
# The validation set, which is scored after each epoch. `null` holds out `data.val_fraction` of the
# training set.
val: null
# The test set. Several may be given by name, as in `data.test.clean=DIR data.test.noisy=DIR`.
test: null
# Recordings without transcripts, given as `data.train` is. The model of `finetune_from` transcribes
# them, and then learns from them too.
unlabeled: null
# The share of the training set that is held out if there is no `data.val`. 0 holds out none. With
# 20 or more speakers, whole speakers are held out. The seed does not change the choice.
val_fraction: 0.05
# Put transcripts in lower case, and remove punctuation and bracketed noises. Digits stay digits.
normalize_text: false
