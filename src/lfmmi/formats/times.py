"""Word and phone times, in the formats of other tools."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from lfmmi.formats.results import Alignment, Interval
from lfmmi.text.unspaced import join_words


def recording_names(paths: Sequence[str]) -> list[str]:
    """A name without spaces for each file: its stem, or its whole path if stems repeat."""
    stems = Counter(Path(path).stem for path in set(paths))
    names = (Path(path).stem if stems[Path(path).stem] == 1 else path for path in paths)
    return ["_".join(name.split()) for name in names]


def ctm_lines(
    name: str, intervals: Sequence[Interval], channel: int | None = None
) -> Iterator[str]:
    """NIST's CTM. Its last column is a confidence from 0 to 1, so a score is given as its exp."""
    source = f"{name} {(channel or 0) + 1}"
    for interval in intervals:
        times = f"{interval.start:.3f} {interval.end - interval.start:.3f}"
        # A space, as in the numeral 9 000, would start another column.
        label = "".join(interval.label.split())
        confidence = "" if interval.score is None else f" {math.exp(interval.score):.4f}"
        yield f"{source} {times} {label}{confidence}\n"


def sorted_ctm(lines: Iterable[str], comment: str | None = None) -> str:
    """Join CTM lines in the order that NIST's tools require: by recording, channel and time."""

    def place(line: str) -> tuple[str, str, float]:
        recording, channel, start, _ = line.split(" ", 3)
        return recording, channel, float(start)

    heading = f";; {comment}\n" if comment else ""
    return heading + "".join(sorted(lines, key=place))


def textgrid(alignment: Alignment) -> str:
    tiers = {"words": alignment.words, "phones": alignment.phones}
    return tiers_textgrid(tiers, alignment.duration)


def tiers_textgrid(tiers: Mapping[str, Sequence[Interval]], duration: float) -> str:
    """Praat's long text format."""
    span = ["xmin = 0", f"xmax = {duration}"]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", *span]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        tiles = _tiled(intervals, duration)
        name = name.replace('"', '""')
        tier = ['class = "IntervalTier"', f'name = "{name}"', *span]
        tier.append(f"intervals: size = {len(tiles)}")
        for index, tile in enumerate(tiles, 1):
            text = tile.label.replace('"', '""')
            fields = [f"xmin = {tile.start}", f"xmax = {tile.end}", f'text = "{text}"']
            tier += [f"intervals [{index}]:", *(f"    {field}" for field in fields)]
        lines += [f"    item [{number}]:", *(f"        {line}" for line in tier)]
    return "\n".join(lines) + "\n"


def _tiled(intervals: Sequence[Interval], duration: float) -> list[Interval]:
    """Praat wants a tier covered once, by intervals that last: fill gaps and join overlaps."""
    tiles: list[Interval] = []
    for interval in intervals:
        reached = tiles[-1].end if tiles else 0.0
        start, end = min(interval.start, duration), min(interval.end, duration)
        if tiles and (start < reached or end <= start):
            # A transducer can emit several tokens in one frame.
            last = tiles.pop()
            label = join_words([last.label, interval.label]).strip()
            tiles.append(Interval(label, last.start, max(reached, end)))
            continue
        if start > reached:
            tiles.append(Interval("", reached, start))
        tiles.append(Interval(interval.label, start, end))
    if (reached := tiles[-1].end if tiles else 0.0) < duration:
        tiles.append(Interval("", reached, duration))
    return tiles
