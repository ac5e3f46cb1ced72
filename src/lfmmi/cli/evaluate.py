"""Recognise a test set, and measure the word error rate (WER).

It leaves metrics.json, the recognised words in hyp.txt, and report.html. Given
several checkpoints, it also compares them.

examples:
  lfmmi evaluate checkpoint=final.ckpt data=folder data.test=DIR out_dir=eval
  lfmmi evaluate checkpoint=final.ckpt data=an4 decode.lm=FILE.arpa
  lfmmi evaluate 'checkpoint=[a/final.ckpt,b/final.ckpt]' data=kaldi \\
      data.test.clean=DIR data.test.noisy=DIR
"""

from pathlib import Path
from typing import Any

from lfmmi.cli.hydra.launch import launch
from lfmmi.cli.imports import without_collecting_garbage


def main(argv: list[str], conf: Path | None = None) -> int:
    return launch("evaluate", argv, __doc__, conf, _evaluate)


def _evaluate(settings: dict[str, Any]) -> None:
    with without_collecting_garbage():
        from lfmmi.runs.evaluate import evaluate

    evaluate(settings)
