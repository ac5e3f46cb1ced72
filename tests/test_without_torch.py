"""The runtime works with torch and the training stack blocked."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

BLOCKED = ["torch", "pytorch_lightning", "torchmetrics", "lhotse", "hydra", "omegaconf"]
RUNTIME = ["audio", "decoding", "files", "formats", "lang", "lm", "recognizer", "server", "text"]
# These run a neural LM.
NEED_TORCH = ["lfmmi.decoding.lattices.neural_rescoring"]


def import_the_runtime():
    import lfmmi

    source = Path(lfmmi.__file__).parent
    paths = [path for package in RUNTIME for path in (source / package).rglob("*.py")]
    assert len(paths) > 100
    for path in paths:
        name = ".".join(path.relative_to(source.parent).with_suffix("").parts)
        if name not in NEED_TORCH:
            importlib.import_module(name.removesuffix(".__init__"))


def recognize():
    from lfmmi import InputError
    from tests.recognizer.numpy_models import RATE, recognizer, say

    audio = say("CA BC")
    searches = {"ctc": ["greedy", "beam", "graph"], "transducer": ["greedy", "beam"]}
    for kind, methods in searches.items():
        for method in methods:
            result = recognizer(kind, method=method).transcribe(audio, sample_rate=RATE)
            assert result.text == "CA BC", (kind, method, result.text)
            assert [word.start for word in result.words] == pytest.approx([0.1, 0.7], abs=0.11)
        for forced in (True, False):
            words = recognizer(kind).align(audio, "Ca bc", sample_rate=RATE, forced=forced).words
            assert [word.label for word in words] == ["Ca", "bc"], (kind, forced, words)
            assert [word.start for word in words] == pytest.approx([0.1, 0.7], abs=0.11)
    with pytest.raises(InputError, match="torch model"):
        recognizer().score(audio, "CA BC", sample_rate=RATE)


def test_the_runtime_imports_transcribes_and_aligns():
    command = [sys.executable, "-m", "tests.test_without_torch"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    sys.modules.update(dict.fromkeys(BLOCKED))
    import_the_runtime()
    recognize()
