import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and reference answers."""
    root = os.environ.get("LFMMI_TEST_DATA")
    if not root:
        if os.environ.get("CI"):
            pytest.fail("LFMMI_TEST_DATA must be set in CI")
        pytest.skip("LFMMI_TEST_DATA is not set")
    return Path(root).resolve()
