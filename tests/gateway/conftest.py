from contextlib import AsyncExitStack

import httpx
import pytest
from msgspec.structs import replace

from tailrace.gateway.config import read_plan
from tailrace.gateway.server import Gateway


@pytest.fixture
async def gateway(tmp_path):
    """Starts a gateway in this process, for a provider or a file's text, and gives its client."""
    async with AsyncExitStack() as stack:

        async def start(
            upstream=None,
            protocol="chat",
            *,
            file=None,
            model="test-model",
            keys=(),
            observers=(),
            **server,
        ):
            path = None if file is None else tmp_path / "gateway.toml"
            if path:
                path.write_text(file)
            named = upstream and {
                "base_url": upstream.base_url(protocol),
                "protocol": protocol,
                "api_key": "upstream-key",
            }
            plan = read_plan(path, upstream and model, named, observers)
            settings = replace(plan.server, **{"port": 0, "drain_timeout": 0, **server})
            running = await stack.enter_async_context(
                Gateway(plan._replace(server=settings, keys=keys))
            )
            client = httpx.AsyncClient(base_url=running.url, timeout=20, verify=False)
            client.gateway = running
            return await stack.enter_async_context(client)

        yield start
