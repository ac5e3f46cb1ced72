"""Train a model, then evaluate it on the test set. The same command again resumes the run.

examples:
  lfmmi train
  lfmmi train experiment=an4_chain run_dir=runs/an4 seed=1
  lfmmi train data=kaldi data.train=DIR data.test=DIR lang.lexicon=FILE run_dir=runs/mine
  lfmmi train data=lhotse data.train=cuts.jsonl.gz model=ctc trainer.max_epochs=20
"""

from pathlib import Path

from lfmmi.cli.config import settings_from


def main(argv: list[str], conf: Path | None = None) -> None:
    settings = settings_from("train", argv, __doc__, conf)

    from lfmmi.cli.allocator import keep_freed_memory
    from lfmmi.training.run import train

    keep_freed_memory()
    train(settings)
