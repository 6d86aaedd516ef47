import pytest

from tests.transport.clients import connected


@pytest.fixture
def connect():
    with connected() as make:
        yield make
