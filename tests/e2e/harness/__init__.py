"""What the end-to-end tests share: the services, the binary under test, and independent readers of its output."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def setting(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise RuntimeError(f'{name} is not set: export SLUICEBOX_BIN, and run eval "$(tests/services env)"')
    return value


def wait_for(what: str, probe: Callable[[], T], seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited {seconds}s for {what}"
        time.sleep(0.1)
    return found
