"""Show what a model is: its kind, size, features, units, LM and decoding defaults, and its origin.

examples:
  lfmmi info runs/mine/final.ckpt
  lfmmi info hf:facebook/wav2vec2-base-960h --json
"""

from __future__ import annotations

import json
import os

from lfmmi.cli.arguments import add_imports, command_parser
from lfmmi.cli.imports import import_modules, without_collecting_garbage


def main(argv: list[str]) -> int:
    parser = command_parser("info", __doc__)
    parser.add_argument("model", help="a checkpoint, an exported folder, or hf:NAME")
    parser.add_argument("--json", action="store_true", help="print one object, with every option")
    add_imports(parser)
    args = parser.parse_args(argv)

    with without_collecting_garbage():
        from lfmmi.models.loading import open_model
        from lfmmi.recognizer.model_card import fact_rows, model_facts

        import_modules(vars(args))
        file_bytes = os.path.getsize(args.model) if os.path.isfile(args.model) else None
        facts = model_facts(open_model(args.model), file_bytes)
    if args.json:
        print(json.dumps(facts, indent=2, ensure_ascii=False))
    else:
        for label, text in fact_rows(facts):
            print(f"{label:<12}{text}")
    return 0
