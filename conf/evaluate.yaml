defaults:
  - _self_
  - data: digits
  - trainer: default

checkpoint: ???  # One, or a list.
out_dir: runs/eval-${overrides_digest:}
overwrite: false  # Also replace files in out_dir that no evaluation wrote.
cache_dir: ${out_dir}/cache
imports: []  # Modules of your own, which register encoders or features.
splits: [test]  # Any of test, val and train, the last being the fixed subset that validation uses.
save_outputs: false  # Also store the network's outputs, as Kaldi's ark and scp.
lattices: false  # Also store Kaldi's compact lattices, and give the oracle WER.
report_audio: true  # Keep the audio of the worst utterances beside the report, which plays it.
save_graphs: false  # Also store the denominator and numerators, as OpenFst files.

# Keys of decode/default.yaml, to override the checkpoint's own.
decode: {}
# Lists of values for numeric decode keys, such as lm_weight: [0.5, 1, 2]. Every combination is
# tried on one pass over the validation data, and the best decodes the rest.
sweep: {}
loader:
  workers: 0
