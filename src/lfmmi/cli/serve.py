"""Recognise live audio for many clients, by Vosk's websocket protocol, and show live captions.

examples:
  lfmmi serve runs/mine/final.ckpt
  lfmmi serve exported/ --host 0.0.0.0 --port 2700 --decode beam=12
"""

from __future__ import annotations

import argparse
import asyncio
import logging
import os
import resource
import signal
import sys
from importlib.util import find_spec
from typing import TYPE_CHECKING

from lfmmi.cli.arguments import add_imports, command_parser
from lfmmi.cli.imports import import_modules, without_collecting_garbage
from lfmmi.cli.transcribe import decode_settings
from lfmmi.errors import InputError
from lfmmi.support.settings import check_integer, check_number

if TYPE_CHECKING:
    from lfmmi.recognizer.recognizer import Recognizer
    from lfmmi.server.server import Server

logger = logging.getLogger(__name__)

_MAX_DEFAULT_THREADS = 4  # More would mostly wait for the GIL.
_OTHER_OPEN_FILES = 24


def _parser() -> argparse.ArgumentParser:
    parser = command_parser("serve", __doc__)
    parser.add_argument("model", help="an exported folder, a run's final.ckpt, or hf:NAME")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="0.0.0.0 lets other machines connect, with no password (default: %(default)s)",
    )
    parser.add_argument(
        "--port", type=int, default=2700, help="0 picks a free one (default: %(default)s)"
    )
    parser.add_argument(
        "--decode",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a decode setting, such as lm=FILE.arpa or beam=12; may be repeated",
    )
    parser.add_argument(
        "--pause",
        type=float,
        metavar="SECONDS",
        help="the silence that ends a sentence, or half of it where the LM expects the end "
        "(default: 1)",
    )
    parser.add_argument(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="let the pages of a site, such as https://example.org, connect; may be repeated",
    )
    parser.add_argument(
        "--threads",
        type=int,
        default=min(_cores(), _MAX_DEFAULT_THREADS),
        metavar="N",
        help=f"for recognition (default: one for each core, up to {_MAX_DEFAULT_THREADS})",
    )
    parser.add_argument(
        "--max-connections",
        type=int,
        default=100,
        metavar="N",
        help="refuse further clients (default: %(default)s)",
    )
    parser.add_argument(
        "--idle-seconds",
        type=float,
        default=300,
        metavar="S",
        help="drop a client that sends or reads nothing for this long (default: %(default)s)",
    )
    add_imports(parser)
    return parser


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    check_integer("--port", args.port, 0, 65535)
    check_integer("--threads", args.threads, 1, 256)
    check_integer("--max-connections", args.max_connections, 1)
    check_number("--idle-seconds", args.idle_seconds, 0.1, 1_000_000)
    if find_spec("websockets") is None:
        raise InputError("Serving needs the extra `serve`: pip install 'websockets>=17.4'")
    if "numpy" not in sys.modules:
        # The streams are what runs in parallel. Threads within each would only compete.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    from lfmmi.recognizer.stream.endpoints import Endpoints
    from lfmmi.server.server import Server, ServerConfig
    from lfmmi.server.sockets import MAX_HANDSHAKES, bound_socket

    _check_open_files(args.max_connections + MAX_HANDSHAKES + _OTHER_OPEN_FILES)
    config = ServerConfig(
        host=args.host,
        threads=args.threads,
        max_connections=args.max_connections,
        idle_seconds=args.idle_seconds,
        allow_origin=args.allow_origin,
        endpoints=None if args.pause is None else Endpoints(args.pause),
    )
    with bound_socket(args.host, args.port) as listener:
        server = Server(listener, config)
        with without_collecting_garbage():
            recognizer = _warm_recognizer(args)
        asyncio.run(_serve_until_stopped(server, recognizer))
    return 0


def _check_open_files(needed: int) -> None:
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed != resource.RLIM_INFINITY and allowed < needed:
        raise InputError(
            f"This process may open {allowed} files, and its connections may need {needed}. "
            f"Run `ulimit -n {needed}` first, or lower --max-connections."
        )


def _warm_recognizer(args: argparse.Namespace) -> Recognizer:
    from lfmmi.recognizer.recognizer import load
    from lfmmi.server.session import warm_up

    settings = decode_settings(args.decode)
    import_modules(vars(args))
    recognizer = load(args.model, **settings)
    recognizer.load_search()
    # From here on, notes such as G2P's guesses would put clients' words into the log.
    logging.getLogger("lfmmi").setLevel(logging.WARNING)
    logger.setLevel(logging.INFO)
    warm_up(recognizer)
    return recognizer


async def _serve_until_stopped(server: Server, recognizer: Recognizer) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with server.listening(recognizer):
        address = server.authority
        logger.info("Listening on ws://%s, with captions at http://%s/", address, address)
        if not server.is_local:
            logger.warning("Whoever can reach this port may use it, and audio is not encrypted.")
        await stopped.wait()
