"""Cache markers and fallbacks through the gateway."""

import pytest

import tailrace
from tailrace.testing import Raw
from tests.gateway.asking import CLIENTS, ask, text_of


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("setting", ["auto", "off"])
async def test_the_setting_decides_for_every_client(gateway, serve, client, setting):
    provider = serve("Hello.")
    http = await gateway(provider, "anthropic", file=f'cache = "{setting}"', model="claude-opus-5")
    assert await text_of((await ask(http, client)).content, client) == "Hello."
    assert provider.requests[0].content.count(b"cache_control") == (setting == "auto")


async def test_a_wrong_setting_is_named(gateway, serve):
    with pytest.raises(tailrace.InvalidRequest, match="cache"):
        await gateway(serve("Hello."), file='cache = "yes"')


@pytest.mark.parametrize("setting", ["", 'cache = "off"'])
async def test_a_clients_own_marker_is_translated(gateway, serve, setting):
    provider, part = serve("Hello."), {"type": "text", "text": "Hi"}
    http = await gateway(provider, "bedrock", file=setting, model="anthropic.claude-opus-5")
    content = [part | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}]
    await ask(http, "anthropic", messages=[{"role": "user", "content": content}])
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    assert provider.requests[0].json["messages"][0]["content"] == [{"text": "Hi"}, point]


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_route_moves_on_and_rests_its_model(gateway, serve, client):
    busy, spare = serve(Raw.error(429, "rate limit", {"retry-after": "100"})), serve("Hello.")
    http = await gateway(
        file=f"""default = ["busy", "spare"]
        models.busy = {{ base_url = "{busy.base_url("anthropic")}", protocol = "anthropic" }}
        models.spare = {{ base_url = "{spare.base_url()}" }}"""
    )
    for _ in range(2):
        assert await text_of((await ask(http, client)).content, client) == "Hello."
    assert (len(busy.requests), len(spare.requests)) == (1, 2)
