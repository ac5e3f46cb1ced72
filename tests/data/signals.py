"""A task for workers. It is apart from the tests, so that a spawned worker imports little."""

import os
import signal


def signal_self(name):
    os.kill(os.getpid(), getattr(signal, name))
    return name, os.getppid()
