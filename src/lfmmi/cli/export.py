"""Write a model as a folder that runs without PyTorch.

It holds the network as ONNX, all that decoding needs, and a README. Give it to
`lfmmi transcribe`, `lfmmi serve` or `lfmmi.load` in place of a checkpoint.

examples:
  lfmmi export runs/mine/final.ckpt exported
  lfmmi export runs/mine/final.ckpt exported --lm large.arpa --int8
  lfmmi export runs/mine/final.ckpt for-mobile --format sherpa-onnx
"""

from __future__ import annotations

from pathlib import Path

from lfmmi.cli.arguments import add_imports, add_overwrite, command_parser
from lfmmi.cli.imports import import_modules, without_collecting_garbage
from lfmmi.cli.transcribe import decode_settings


def main(argv: list[str]) -> int:
    parser = command_parser("export", __doc__)
    parser.add_argument("checkpoint", help="a run's final.ckpt, or hf:NAME")
    parser.add_argument("folder", type=Path, help="the folder to write")
    parser.add_argument(
        "--lm", metavar="FILE", help="a language model (ARPA or text) in place of the checkpoint's"
    )
    parser.add_argument(
        "--int8", action="store_true", help="use 8-bit weights, for a smaller and faster network"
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
