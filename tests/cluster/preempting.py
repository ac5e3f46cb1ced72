"""For `imports`: each rank of the job gets submitit's signal during its second update."""

import os
import signal

from lfmmi.training.module import SpeechModule

_step = SpeechModule.training_step


def training_step(module, batch, batch_idx):
    if module.global_step == 1:
        os.kill(os.getpid(), signal.SIGUSR2)
    return _step(module, batch, batch_idx)


SpeechModule.training_step = training_step
