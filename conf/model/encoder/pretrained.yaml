# @package _global_
# See docs/pretrained.md.
features:
  kind: waveform  # A frame, as in loader.max_frames, is then 20 ms.
optim:  # These two concern only the pretrained weights.
  encoder_lr_scale: 0.02
  freeze_encoder: 0.1
model:
  encoder:
    kind: pretrained
    name: null  # On the Hugging Face Hub, or a folder: wav2vec2, XLS-R, HuBERT, WavLM or Whisper.
    config: null  # The architecture. It is read from `name`, and stored in checkpoints.
    layers: null  # Keep only the first so many.
    mix_layers: false  # A learnt weighted sum of the layers, in place of the last.
    frozen: false  # If so, its outputs are computed once and cached.
    gradient_checkpointing: false
    pad_seconds: 1.0  # Of silence after Whisper's input, within its window. It was trained with 30.
    time_mask: 0.05  # The share of frames masked in training, in place of SpecAugment.
    subsampling: 1  # How many frames are stacked into one.
    dim: null  # The width of new TDNN-F blocks on top. Null: none.
    bottleneck: 96
    strides: [1, 1, 1]
    input_dropout: 0.0  # Of the pretrained outputs, on their way into those blocks.
    dropout: 0.1  # After the pretrained network, which keeps its own rates.
