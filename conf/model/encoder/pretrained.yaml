# @package _global_
# A pretrained speech encoder from Hugging Face, which needs the `hf` extra.
features:
  kind: waveform  # These encoders read samples. A frame, as in `loader.max_frames`, is then 20 ms.
optim:
  # The learning rate of the pretrained weights, as a fraction of the others'.
  encoder_lr_scale: 0.02
  freeze_encoder: 0.1  # The fraction of training before the pretrained weights start to change.
model:
  encoder:
    kind: pretrained
    # A model's name on the Hugging Face Hub, or a folder: wav2vec2, XLS-R, HuBERT, WavLM or
    # Whisper.
    name: null
    # The architecture. There is no need to set it: it is read from `name`, and stored in
    # checkpoints.
    config: null
    layers: null  # Keep only this many of the first layers. `null` keeps all.
    # Use a learnt weighted sum of all layers' outputs, in place of the last. A frozen encoder's
    # cache then holds them all.
    mix_layers: false
    # Train only what is on top. The encoder's outputs are then computed once and cached, which is
    # far faster.
    frozen: false
    gradient_checkpointing: false  # Save memory by recomputing activations in the backward pass.
    # Seconds of silence added after Whisper's input. 30 gives exactly the outputs of
    # `transformers`, but is much slower.
    pad_seconds: 1.0
    # The share of frames that are masked in training, in place of the masks of `augment`.
    time_mask: 0.05
    subsampling: 1  # How many of the encoder's frames are stacked into one.
    dim: null  # The width of new TDNN-F blocks on top of the encoder. `null` adds none.
    bottleneck: 96  # The width of the narrow layer inside each new block.
    strides: [1, 1, 1]  # One number for each new block: how many frames it looks back and ahead.
    input_dropout: 0.0  # The dropout rate on the encoder's outputs, before the new blocks.
    dropout: 0.1  # The dropout rate in the new layers. The pretrained network keeps its own.
