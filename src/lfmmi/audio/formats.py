"""Which files are audio, and what FFmpeg must be told to read them.

A file's bytes give its format, whatever it is called. The exception is raw telephone audio, which
has no header: its suffix gives its encoding and rate, by the conventions of SoX and Asterisk.
"""

from __future__ import annotations

import os
from typing import Any

from lfmmi.errors import InputError

# FFmpeg's name of the format, and the sample rate unless the format fixes it.
_RAW_FORMATS: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys([".ul", ".ulaw", ".mulaw", ".mu", ".ulw", ".pcmu"], ("mulaw", 8000)),
    **dict.fromkeys([".al", ".alaw", ".alw", ".pcma"], ("alaw", 8000)),
    **dict.fromkeys([".sln", ".slin"], ("s16le", 8000)),
    **{f".sln{khz}": ("s16le", 1000 * khz) for khz in (12, 16, 24, 32, 48, 96, 192)},
    ".sln44": ("s16le", 44100),
    ".gsm": ("gsm", None),
    **dict.fromkeys([".g722", ".722"], ("g722", None)),
    **dict.fromkeys([".g723", ".g723_1"], ("g723_1", None)),
    ".g729": ("g729", None),
}
# Raw too, but the suffix leaves the encoding or the rate open.
_AMBIGUOUS_SUFFIXES = (".raw", ".pcm", ".sw", ".uw", ".sb", ".ub", ".vox", ".g711", ".g726")

_SOUND = (
    ".aac .ac3 .aif .aifc .aiff .amr .ape .au .awb .caf .dss .dts .eac3 .flac .lbc .m4a .m4b .mka "
    ".mp2 .mp3 .mpga .nist .oga .ogg .opus .qcp .ra .rf64 .shn .snd .sph .spx .tta .voc .w64 .wav "
    ".wave .weba .wma .wv"
)
_VIDEO = (
    ".3g2 .3gp .3gpp .asf .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob "
    ".webm .wmv"
)
# These pick a folder's recordings from among its other files.
AUDIO_SUFFIXES = (*_SOUND.split(), *_VIDEO.split(), *_RAW_FORMATS)

HEAD_BYTES = 512
_WAV_MAGIC = (b"RIFF", b"RIFX", b"RF64")
MAGIC = (*_WAV_MAGIC, b".snd", b"NIST_1A", b"FORM", b"fLaC", b"OggS", b"ID3", b"#!AMR", b"caff")


def open_arguments(name: str, head: bytes) -> dict[str, Any]:
    """The keyword arguments of `av.open` for a file that begins with `head`, of HEAD_BYTES."""
    import av

    options = {
        "protocol_whitelist": "none",  # A playlist must not open other files, or the network.
        "max_probe_packets": "1",  # Or most of a WAV file's time goes on seeking DTS in it.
    }
    arguments: dict[str, Any] = {"container_options": options}
    if av.__version__.startswith("18."):  # It refuses tags that are not UTF-8. Later ones do not.
        arguments["metadata_errors"] = "replace"
    suffix = "" if head.startswith(MAGIC) else os.path.splitext(name)[1].lower()
    if suffix in _AMBIGUOUS_SUFFIXES:
        raise InputError(
            f"{name}: raw audio has no header to give its encoding and sample rate. Convert it "
            "to WAV, or give it a suffix that tells them: .sln or .sln16 (16-bit, at 8 or 16 kHz), "
            ".ulaw or .alaw."
        )
    # PyAV warns of an option that is not the format's own, so each gets only those.
    if suffix in _RAW_FORMATS:
        arguments["format"], rate = _RAW_FORMATS[suffix]
        if rate is not None:
            options["sample_rate"] = str(rate)
    elif head.startswith(_WAV_MAGIC) and head[8:12] == b"WAVE":
        options["max_size"] = "65536"  # Of a packet. Fewer packets are quicker to read.
    elif _is_transport_stream(head):
        options["merge_pmt_versions"] = "1"  # Follow a track that a broadcast renumbers.
    return arguments


def _is_transport_stream(head: bytes) -> bool:
    """Each packet of 188 bytes begins with G. Camcorders put 4 more bytes before it."""
    return b"GGG" in (head[::188], head[4::192])
