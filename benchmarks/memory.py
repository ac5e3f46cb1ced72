"""The peak memory of a stretch of a process's work."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace


@contextmanager
def resident_peak(pid):
    """Find how far a process's resident memory rises. `.bytes` stays None where Linux won't say."""
    folder, peak = Path("/proc", str(pid)), SimpleNamespace(bytes=None)

    def status(key):
        return 1024 * int((folder / "status").read_text().split(f"{key}:")[1].split()[0])

    try:
        (folder / "clear_refs").write_text("5")  # Resets the high-water mark.
        before = status("VmHWM")
    except (OSError, IndexError):
        before = None
    yield peak
    if before is not None:
        peak.bytes = status("VmHWM") - before
