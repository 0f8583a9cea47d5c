"""Tests of the binary that STARPLANE names, by clients that share no code with it."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from servers import Couch, Rabbit
from stack import Broker, Database
from support import Node


def pytest_configure() -> None:
    if not os.path.isfile(os.environ.get("STARPLANE", "")):
        raise pytest.UsageError("set STARPLANE to the path of the starplane binary")


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_node(cleanup: ExitStack) -> Callable[[], Node]:
    """Makes a node that is not yet started. pytest's own folders are too long for ipc addresses."""
    return lambda: Node(Path(cleanup.enter_context(TemporaryDirectory())), cleanup)


@pytest.fixture
def node(new_node: Callable[[], Node]) -> Node:
    return new_node()


@pytest.fixture(scope="session")
def rabbit() -> Iterator[Rabbit]:
    with ExitStack() as stack:
        yield Rabbit(stack)


@pytest.fixture(scope="session")
def couch() -> Iterator[Couch]:
    with ExitStack() as stack:
        yield Couch(stack)


@pytest.fixture
def broker(rabbit: Rabbit, cleanup: ExitStack) -> Broker:
    if not rabbit.process:
        rabbit.start()
    return Broker(rabbit, cleanup)


@pytest.fixture
def database(couch: Couch) -> Database:
    if not couch.process:
        couch.start()
    return Database(couch)
