import subprocess
import sys

# A process of its own, since pytest gives the root logger handlers and tqdm is already imported.
PROGRAM = """
import logging
from lfmmi.cli.exit_status import report_errors

def command():
    from tqdm.auto import tqdm  # As Lhotse does.

    logging.info("commentary")  # As Lhotse does. It would give the root logger a handler.
    logging.warning("Lhotse")
    logging.getLogger("lfmmi.data").info("ours")
    logging.getLogger("lfmmi.data").debug("detail")
    logging.getLogger("plain").warning("plain")
    logging.getLogger("torchmetrics").addHandler(logging.StreamHandler())  # As it does.
    logging.getLogger("torchmetrics.metric").warning("torchmetrics")
    list(tqdm(range(3)))

report_errors(command)
assert not logging.root.handlers
"""


def test_a_log_gets_each_message_once_and_no_bar():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("Lhotse\nours\nplain\ntorchmetrics\n", "")
    assert done.returncode == 0
