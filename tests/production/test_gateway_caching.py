"""The gateway's `cache` setting."""

import pytest

import tailrace
from tests.gateway.asking import CLIENTS, ask, text_of
from tests.gateway.conftest import gateway  # noqa: F401


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("setting", ["auto", "off"])
async def test_the_setting_decides_for_every_client(gateway, serve, client, setting):  # noqa: F811
    provider = serve("Hello.")
    http = await gateway(provider, "anthropic", file=f'cache = "{setting}"', model="claude-opus-5")
    assert await text_of((await ask(http, client)).content, client) == "Hello."
    assert provider.requests[0].content.count(b"cache_control") == (setting == "auto")


async def test_a_wrong_setting_is_named(gateway, serve):  # noqa: F811
    with pytest.raises(tailrace.InvalidRequest, match="cache"):
        await gateway(serve("Hello."), file='cache = "yes"')
