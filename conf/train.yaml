defaults:
  - _self_
  - data: digits
  - optim: adamw
  - scheduler: one_cycle
  - callbacks: null
  - logger: default
  - decode: default
  - trainer: default
  - profiler: null
  - model: chain
  - optional preset: ${data}
  - experiment: null

# The same command gets the same folder, and so resumes; another command gets another.
run_dir: runs/${data.kind}-${oc.select:model.kind,chain}-${overrides_digest:}
cache_dir: ${run_dir}/cache  # Features and graphs. Runs may share one.
overwrite: false  # Replace files in run_dir that are not a run's own.
seed: 1
init_from: null  # A checkpoint whose encoder starts this run.
units_from: null  # A checkpoint whose units, and graphs, this run takes instead of `lang`.
finetune_from: null  # A checkpoint, or hf:NAME, to go on from with all its weights, units and features.
finetune_lm_weight: 0.5  # The new transcripts' share of its word LM.
imports: []  # Modules of your own, which register models, encoders, features or corpora.
ensemble: null  # How many chain models to train at once, from successive seeds, and join.
compile: false  # torch.compile for the encoder.
memory_budget: null  # Bytes of working memory for the denominator. Null: 0.8 to 3.2 GB, by batch.
report_audio: true  # Keep the audio of the worst test utterances beside the report, which plays it.
optimized_metric: val/wer  # The metric whose last value a sweeper, such as Optuna, is given.

# Each is NAME: {_target_: CLASS, ...}. The groups of the same names fill them in.
callbacks: {}
logger: {}
scheduler: {}

save:
  every_n_steps: 1000  # How often last.ckpt is written, besides at each epoch's end.
  keep_epochs: 5  # How many of the latest epochs are kept, and offered to final.ckpt's average.

chunks:  # Regular LF-MMI, on chunks of aligned utterances. All sizes are in frames of features.
  frames: null  # Null: train on whole utterances.
  overlap: 30
  tolerance: 5  # How far a phone may begin from where the alignment has it.
  checkpoint: null  # The chain model that aligns, and lends its units. Null: data.alignments.

# These sections list their main keys. docs/lang.md and docs/data.md give the rest.
lang:
  units: auto
  lexicon: null
features:
  kind: auto
loader:
  workers: null  # Null: 0 on CPU, and up to 4 for a GPU.
  decode_subset: 500  # How many validation utterances are decoded. Null: all.
augment:
  speeds: [0.9, 1.0, 1.1]
