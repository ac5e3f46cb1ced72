"""Decode and score data sets. The network runs once over each.

examples:
  lfmmi evaluate checkpoint=runs/mine/final.ckpt data=kaldi data.test=DIR out_dir=eval
  lfmmi evaluate checkpoint=runs/an4/final.ckpt data=an4 decode.lm=FILE.arpa
  lfmmi evaluate checkpoint=[a/final.ckpt,b/final.ckpt] data=kaldi \\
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
