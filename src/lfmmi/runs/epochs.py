"""How long to train when the settings do not say."""

from lfmmi.data.datamodule import SpeechDataModule

_MIN_EPOCHS, _MAX_EPOCHS = 40, 100
_HOURS = 20  # Of speech, over all epochs. Two cores get through that in a few minutes.


def automatic_epochs(data: SpeechDataModule) -> int:
    """More passes over a small corpus of speech, which gives few updates in each."""
    if data.features.kind == "none":
        return _MIN_EPOCHS
    hours = data.training_frames * data.features.frame_shift / 3600
    return min(max(round(_HOURS / hours), _MIN_EPOCHS), _MAX_EPOCHS)
