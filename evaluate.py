"""`lfmmi evaluate`, with the configs in the conf/ beside this file."""

import sys
from pathlib import Path

from lfmmi.cli import run_script

if __name__ == "__main__":
    sys.exit(run_script("evaluate", Path(__file__).parent / "conf"))
