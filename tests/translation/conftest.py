import pytest

from tailrace import Stage
from tailrace.testing import Provider
from tests.gateway.asking import ask


class Notices(Stage):
    def __init__(self):
        self.texts = ""

    def on_end(self, turn, outcome):
        self.texts = "\n".join(notice.text for notice in turn.notices)


@pytest.fixture
async def through(gateway):
    """Starts an upstream behind a gateway, and gives a function that asks it."""
    with Provider() as provider:

        async def start(client, upstream, *replies, model="test-model"):
            provider.replies[:], notices = replies or ["Done."], Notices()
            served = await gateway(provider, upstream, model=model, observers=[notices])

            async def send(stream=False, **fields):
                response = await ask(served, client, stream, **fields)
                response.sent = provider.requests[-1].json if provider.requests else None
                response.notices = notices.texts
                return response

            return send

        yield start
