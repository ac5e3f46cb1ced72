"""What surrounds the training step. `SpeechModule` adds those that every Trainer needs."""
