"""Every recording, translated into each other protocol, reads the same in that protocol's SDK."""

import pytest

from tailrace import decode
from tailrace.testing import Provider, Raw
from tests.helpers import SHARED, beside, drain, each
from tests.translation.agents import PAIRS, agent_of

pytestmark = pytest.mark.skipif(not SHARED.exists(), reason="../shared is absent")


@pytest.mark.slow
@pytest.mark.parametrize(("client", "upstream"), PAIRS)
async def test_text_calls_and_usage_are_the_same(gateway, client, upstream):
    files = SHARED.glob(f"recordings/{upstream}/*")
    paths = sorted(path for path in files if path.suffix in (".sse", ".eventstream"))
    differences = []
    with Provider() as provider:
        file = 'disable = ["retry", "bad_generations"]'
        served = await gateway(provider, upstream, file=file)
        async with agent_of(client, served) as agent:
            opening = agent.history
            for number, path in enumerate(paths):
                expected, content = beside(path, ".expected.json"), path.read_bytes()
                provider.replies[:] = [Raw(content)]
                used = (await drain(decode(each([content]), protocol=upstream))).message.usage
                calls = [(call["name"], call["arguments"]) for call in expected["tool_calls"]]
                wanted = (
                    expected["text"],
                    calls,
                    (used.input_tokens or 0, used.output_tokens or 0),
                )
                for stream in (True, False)[: 1 if number % 3 else 2]:
                    agent.history = list(opening)
                    try:
                        seen = await agent.ask(stream)
                    except agent.errors:
                        seen = "an error"
                    if seen != ("an error" if expected["error"] else wanted):
                        differences.append((path.name, stream))
    assert paths
    assert not differences
