"""Write a model as a folder that needs no torch: an ONNX network, what decoding needs, and a card.

examples:
  lfmmi export runs/mine/final.ckpt exported
  lfmmi export runs/mine/final.ckpt exported --lm large.arpa --int8
  lfmmi export runs/mine/final.ckpt for-phones --format sherpa-onnx
"""

from __future__ import annotations

from pathlib import Path

from lfmmi.cli.arguments import add_imports, add_overwrite, command_parser
from lfmmi.cli.imports import import_modules, without_collecting_garbage
from lfmmi.cli.transcribe import decode_settings


def main(argv: list[str]) -> int:
    parser = command_parser("export", __doc__)
    parser.add_argument("checkpoint", help="a run's final.ckpt, or hf:NAME")
    parser.add_argument("folder", type=Path, help="where to write")
    parser.add_argument(
        "--lm", metavar="FILE", help="an ARPA model or a text, in place of the checkpoint's LM"
    )
    parser.add_argument(
        "--int8", action="store_true", help="8-bit weights: a smaller and faster network"
    )
    parser.add_argument(
        "--format",
        choices=["lfmmi", "sherpa-onnx"],
        default="lfmmi",
        help="the program that will run it (default: lfmmi)",
    )
    parser.add_argument(
        "--decode",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a default of the export, such as beam=12 or phrases=FILE; may be repeated",
    )
    add_overwrite(parser)
    add_imports(parser)
    args = parser.parse_args(argv)

    with without_collecting_garbage():
        from lfmmi.runs.export import export

        decode = decode_settings([*args.decode, *([f"lm={args.lm}"] if args.lm else [])])
        import_modules(vars(args))
    export(
        args.checkpoint,
        args.folder,
        decode,
        int8=args.int8,
        for_sherpa=args.format == "sherpa-onnx",
        overwrite=args.overwrite,
    )
    return 0
