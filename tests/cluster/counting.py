"""A user's callback, whose state is the number of times that each hook has run."""

import json
from collections import Counter
from pathlib import Path

import pytorch_lightning as pl


class HookCounter(pl.Callback):
    def __init__(self):
        self.counts = Counter()

    def on_train_epoch_start(self, trainer, module):
        self.counts["epoch starts"] += 1

    def on_train_batch_start(self, trainer, module, *_):
        self.counts["batches"] += 1

    def on_validation_epoch_end(self, trainer, module):
        self.counts["validations"] += 1
        module.log("count/validations", self.counts["validations"])

    def on_train_epoch_end(self, trainer, module):
        self.counts["epoch ends"] += 1
        module.log("count/epochs", self.counts["epoch ends"])

    def on_train_batch_end(self, trainer, module, *_):
        module.log("count/batches", self.counts["batches"])

    def on_test_start(self, trainer, module):
        Path(trainer.default_root_dir, "hooks.json").write_text(json.dumps(self.counts))

    def state_dict(self):
        return dict(self.counts)

    def load_state_dict(self, state):
        self.counts = Counter(state)
