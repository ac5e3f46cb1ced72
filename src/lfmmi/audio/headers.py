"""What the bytes of WAV and Ogg files say of their length, which FFmpeg does not pass on."""

import struct
from typing import BinaryIO

# So many bytes after the audio may be tags.
MAX_TAG_BYTES = 1 << 13
# Programs that write WAV to a pipe cannot know its size, and put 0 or about 2^31 or 2^32.
UNKNOWN_WAV_SIZE = 0x7FFF0000
_MAX_WAV_HEADER_BYTES = 1 << 24
_MAX_OGG_PAGE_BYTES = 1 << 16
_OGG_HEADER_BYTES = 27  # Its last byte is the number of segment sizes that follow it.


def peek(file: BinaryIO, offset: int, count: int) -> bytes:
    """Read without moving FFmpeg's place in the file."""
    here = file.tell()
    file.seek(offset)
    data = file.read(count)
    file.seek(here)
    return data


def wav_has_exact_byte_rate(file: BinaryIO) -> bool:
    """FFmpeg seeks in a WAV file by this, which ADPCM rounds and some writers get wrong."""
    fields = peek(file, 0, 1 << 13).partition(b"fmt ")[2][8:18].ljust(10, b"\1")
    rate, byte_rate, block_bytes = struct.unpack("<IIH", fields)
    return bool(byte_rate == rate * block_bytes)


def wav_size_fault(file: BinaryIO, size: int) -> str | None:
    """A message if the file, of `size` bytes, holds less or more audio than its header claims."""
    offset, claimed = wav_data_chunk(file)
    if not 0 < claimed < UNKNOWN_WAV_SIZE or peek(file, 0, 4) != b"RIFF":
        return None
    if claimed > size:  # Not the rest of the file: some writers count the header too.
        return (
            f"truncated, with {size - offset} of the {claimed} bytes that its header claims. "
            "Replace the file."
        )
    after = peek(file, offset + claimed, 5).strip(b"\0")[:4]
    is_chunk = after.startswith((b"ID3", b"_PMX")) or after.strip().isalnum()
    if after == b"RIFF" or (size - offset - claimed > MAX_TAG_BYTES and after and not is_chunk):
        return (
            f"its header covers {claimed} of its {size - offset} bytes. If files were joined end "
            "to end, give them one by one; otherwise mend the header."
        )
    return None


def wav_data_chunk(file: BinaryIO) -> tuple[int, int]:
    """Where the samples begin, and the size that is claimed for them: 0 if there is no claim."""
    offset = 12
    while offset < _MAX_WAV_HEADER_BYTES and len(header := peek(file, offset, 8)) == 8:
        tag, claimed = struct.unpack("<4sI", header)
        offset += 8
        if tag == b"data":
            return offset, claimed
        if not tag.strip(b"\0"):
            break
        offset += claimed + claimed % 2
    return offset, 0


def last_ogg_page(file: BinaryIO, size: int) -> bytes | None:
    """An Ogg file states no length, so only its last page can show that it was cut short."""
    tail = peek(file, max(size - _MAX_OGG_PAGE_BYTES, 0), _MAX_OGG_PAGE_BYTES)
    start = tail.rfind(b"OggS\0")
    return tail[start:] if start >= 0 else None


def is_whole_ogg_page(page: bytes) -> bool:
    if len(page) < _OGG_HEADER_BYTES:
        return False
    body = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
    return len(page) >= body + sum(page[_OGG_HEADER_BYTES:body])


def ends_ogg_stream(page: bytes) -> bool:
    return bool(page[5] & 4)
