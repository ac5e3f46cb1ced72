import gc
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

if os.environ.get("PYTEST_XDIST_WORKER"):
    # The workers already use every core.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_configure(config):
    # No test, and no command that a test starts, touches the cache of whoever runs them.
    cache = os.environ["LFMMI_CACHE_DIR"] = tempfile.mkdtemp(prefix="lfmmi-test-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "demo" in item.fixturenames:  # It trains for a minute.
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection walks all of torch, Lightning and transformers.


def pytest_unconfigure():
    gc.unfreeze()  # Triton's bindings report whatever is never collected as a leak.


@pytest.fixture(scope="session")
def shared():
    """The folder of real corpora and reference answers."""
    root = os.environ.get("LFMMI_TEST_DATA")
    if not root:
        if os.environ.get("CI"):
            pytest.fail("LFMMI_TEST_DATA must be set in CI")
        pytest.skip("LFMMI_TEST_DATA is not set")
    return Path(root).resolve()


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The folder of `python train.py` with its defaults. Mark users with xdist_group("demo")."""
    run_dir = tmp_path_factory.mktemp("demo")
    script = Path(__file__).parents[1] / "train.py"
    done = subprocess.run(
        [sys.executable, script, f"run_dir={run_dir}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (run_dir / "console.txt").write_text(done.stderr + done.stdout)
    return run_dir


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Overrides for a run of a second or two, whose cache the whole session shares."""
    return [
        "data.train_utterances=24",
        "data.test_utterances=4",
        f"cache_dir={tmp_path_factory.mktemp('cache')}",
    ]
