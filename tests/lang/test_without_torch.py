"""Text, graphs and audio need neither torch nor Lhotse."""

import subprocess
import sys

from tests.lang.languages import write_lexicon

BLOCK = "import sys; sys.modules['torch'] = sys.modules['lhotse'] = None\n"
USE = """
import importlib, pkgutil, numpy as np
for package in map(importlib.import_module, ["lfmmi.audio", "lfmmi.graphs", "lfmmi.lang"]):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)

from lfmmi.audio.features import Extractor, FeatureConfig
from lfmmi.lang import Lang, LangConfig
for mmi in (True, False):
    state = Lang.build(["ab ba"], LangConfig(units="bpe"), mmi=mmi).state_dict()
    print(Lang.from_state_dict(state).numerator("ab").num_arcs > 0)
print(Extractor(FeatureConfig("mfcc", 13))(np.zeros(44100), 44100).shape)
"""


def run(code, *arguments):
    command = [sys.executable, "-c", BLOCK + code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_every_module_imports_and_graphs_and_features_are_made():
    assert run(USE) == ["True", "True", "(100, 13)"]


def test_the_g2p_command(tmp_path):
    lexicon = write_lexicon(tmp_path, {"ab": ["A B"], "ba": ["B A"], "bab": ["B A B"]})
    (tmp_path / "words").write_text("aba\n")
    command = "import runpy; runpy.run_module('lfmmi', run_name='__main__')"
    assert run(command, "g2p", lexicon, tmp_path / "words") == ["aba A B A"]
