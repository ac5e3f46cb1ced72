# The settings of `lfmmi evaluate`. Those without a comment mean what they do in train.yaml.
defaults:
  - _self_
  - data: digits
  - trainer: default

checkpoint: ???  # The model to evaluate, or a list of models to compare, such as `[a.ckpt,b.ckpt]`.
# The folder for the metrics, the recognised words and the report. By default it is under `runs/`.
out_dir: runs/eval-${overrides_digest:}
overwrite: false  # Also replace files in `out_dir` that no evaluation wrote.
cache_dir: ${out_dir}/cache
imports: []
# Which parts of the corpus to evaluate: any of `test`, `val` and `train`. `train` is only the fixed
# subset of `loader.train_subset` utterances.
splits: [test]
# Also store the network's output for every frame, as Kaldi's `outputs.ark` and `outputs.scp`.
save_outputs: false
# Also store each utterance's lattice, a graph of its likely transcripts, in Kaldi's format. The WER
# of the best path in each is reported as the oracle WER.
lattices: false
report_audio: true
save_graphs: false  # Also store LF-MMI's denominator and numerator graphs, as OpenFst files.
# `speaker` trains the model on its own transcripts of each speaker's audio, and then decodes that
# speaker again. It reads no reference, and the checkpoint is left as it is.
adapt: null

decode: {}  # Any `decode` setting, such as `decode.lm=FILE`, overrides the checkpoint's own.
# Values to try for numeric `decode` settings, as in `sweep.lm_weight=[0.5,1,2]`. Every combination
# is tried on the validation data, and the best is used for the test data.
sweep: {}
loader:
  workers: 0
