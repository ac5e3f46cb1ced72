# The settings of `lfmmi train`, which `lfmmi prepare` and `lfmmi check` also take.
defaults:
  - _self_
  # The kind of corpus. `folder` reads recordings beside their transcripts, `auto` recognises any
  # supported format, and `digits` is a built-in demo.
  - data: digits
  - optim: adamw  # The optimiser and its learning rate.
  # How the learning rate changes during training. `scheduler._target_=CLASS` takes any PyTorch
  # scheduler, with its arguments as further keys.
  - scheduler: one_cycle
  # Lightning callbacks. Add one of your own with `+callbacks.NAME._target_=CLASS`.
  - callbacks: null
  # Where metrics are logged: one choice, or a list such as `[csv,wandb]`. A CSV file is always
  # kept. Add one of your own with `+logger.NAME._target_=CLASS`.
  - logger: default
  # How the network's outputs are turned into words. A model keeps these settings as its defaults,
  # and `lfmmi transcribe --decode KEY=VALUE` or `lfmmi.load(path, KEY=VALUE)` changes them.
  - decode: default
  - trainer: default  # Lightning's Trainer: devices, epochs and precision.
  - profiler: null  # One of Lightning's profilers, to find out what is slow.
  - model: chain  # The kind of model, which decides the loss.
  # Settings that a choice of `data` brings with it. There is no need to set this.
  - optional preset: ${data}
  - experiment: null  # A complete recipe for a known corpus. Further settings override it.

# The folder for the model, its logs and its results. By default it is under `runs/`, and is named
# after the command, so that the same command resumes the same run.
run_dir: runs/${data.kind}-${oc.select:model.kind,chain}-${overrides_digest:}
# The folder for computed features and graphs. It is safe to delete, and runs may share one.
cache_dir: ${run_dir}/cache
overwrite: false  # Also replace files in `run_dir` that no run wrote.
seed: 1  # The random seed, for the initial weights, the order of the data and augmentation.
init_from: null  # A checkpoint whose encoder weights start this run. Everything else is new.
# A checkpoint whose units and training graphs this run uses, in place of the `lang` settings.
units_from: null
# A trained model to fine-tune: a checkpoint, or `hf:NAME` for a CTC model on Hugging Face. The run
# starts with all its weights, units and feature settings.
finetune_from: null
# When fine-tuning, the weight of the new transcripts in the word language model, from 0 to 1. The
# rest goes to the old model's.
finetune_lm_weight: 0.5
# Python modules to import first, which register your own models, encoders, features or corpora.
imports: []
# Train this many chain models at once, from successive seeds, and save one model that averages
# their outputs.
ensemble: null
compile: false  # Apply `torch.compile` to the encoder.
# The most working memory, in bytes, for the LF-MMI loss. With less, it recomputes values instead of
# storing them. `null` chooses 0.8 to 3.2 GB, by the size of the batch.
memory_budget: null
# Keep the recordings of the worst test utterances beside the report, so that it can play them.
report_audio: true
# The metric whose last value a hyperparameter search, such as Optuna's, optimises.
optimized_metric: val/wer

callbacks: {}
logger: {}
scheduler: {}

save:  # Which checkpoints are written during training.
  every_n_steps: 1000  # Write `last.ckpt` after every so many updates, as well as after each epoch.
  # How many of the latest epochs' checkpoints are kept. `final.ckpt` averages those that help.
  keep_epochs: 5

# Train on fixed-length pieces of utterances, as Kaldi's regular LF-MMI does. This needs a trained
# model to tell where each sound lies. Sizes are in frames of features, normally 10 ms each.
chunks:
  frames: null  # The length of a chunk, such as 150. `null` trains on whole utterances.
  # The least that neighbouring chunks share, up to half a chunk. Keep some, since the network sees
  # nothing beyond a chunk.
  overlap: 30
  tolerance: 5  # How far a phone may begin from where the alignment has it.
  # The chain model that aligns the data, and whose units the new model takes. `null` uses
  # `data.alignments`.
  checkpoint: null

# The units that the network predicts, such as characters or phones, and the graphs that LF-MMI
# builds from them.
lang:
  units: auto
  lexicon: null
features:  # What the network is given: by default, 40 log mel filterbank energies every 10 ms.
  kind: auto
loader:  # How utterances are put into batches and loaded.
  workers: null
  decode_subset: 500
# Random changes to the training data. Reverberation, noise, volume and transforms make features be
# computed for each batch, and do not work with stored features or chunks.
augment:
  speeds: [0.9, 1.0, 1.1]
