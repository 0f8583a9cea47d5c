"""Tests of the ZeroMQ routes, written from the manual. STARPLANE names the binary."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from support import Node


def pytest_configure() -> None:
    if not os.path.isfile(os.environ.get("STARPLANE", "")):
        raise pytest.UsageError("set STARPLANE to the path of the starplane binary")


@pytest.fixture
def node() -> Iterator[Node]:
    """A node that is not yet started. pytest's own folders are too long for ipc addresses."""
    with ExitStack() as cleanup:
        yield Node(Path(cleanup.enter_context(TemporaryDirectory())), cleanup)
