"""`python -m lfmmi` is `lfmmi`."""

import sys

from lfmmi.cli import main

if __name__ == "__main__":
    sys.exit(main())
