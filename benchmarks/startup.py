"""A new process over HTTPS: its CPU to the first answer, and how long it blocks its event loop."""

import json
import statistics
import subprocess
import sys
import tempfile

from benchmarks.clients import FLOOR, TAILRACE
from benchmarks.measure import Run
from benchmarks.workloads import TOOL, workload

_TOKENS = 20
_TRANSPORT, _SDK = "httpx, AsyncTransport()", "openai SDK"
# Time is the process's CPU, so a thread that keeps the loop waiting for the GIL counts too.
_PROGRAM = """
import asyncio, json, sys, time
{imports}
url, tool, gaps = sys.argv[1], json.loads(sys.argv[2]), []
messages = [dict(role="user", content="Hello")]
body = dict(model="m", messages=messages, tools=[dict(type="function", function=tool)])

def text_in(stream):
    chunks = [json.loads(frame[6:]) for frame in stream.split("\\n\\n") if "{{" in frame]
    return "".join(c["delta"].get("content", "") for chunk in chunks for c in chunk["choices"])

async def ask():
{ask}

async def main():
    task = asyncio.create_task(ask())
    while not task.done():
        before = time.process_time()
        await asyncio.wait([task], timeout=0.002)
        gaps.append(time.process_time() - before)
    return task.result()

print(json.dumps([asyncio.run(main()), max(gaps), time.process_time()]))
"""
_CLIENTS = {
    FLOOR: (
        "import aiohttp",
        """
    async with aiohttp.ClientSession(trust_env=True) as session:
        return text_in(await (await session.post(url, json=body)).text())""",
    ),
    TAILRACE: (
        "import tailrace",
        """
    async with tailrace.Model("m", base_url=url) as model:
        return (await model.complete(messages, tools=[tailrace.Tool(**tool)])).text""",
    ),
    _TRANSPORT: (
        "import httpx; from tailrace import AsyncTransport",
        """
    async with httpx.AsyncClient(transport=AsyncTransport()) as client:
        reply = await client.post(url + "/chat/completions", json=dict(body, stream=True))
    return text_in(reply.text)""",
    ),
    _SDK: (
        "import openai",
        """
    async with openai.AsyncOpenAI(base_url=url, api_key="key") as client:
        chunks = await client.chat.completions.create(**body, stream=True)
        return "".join([c.delta.content or "" async for k in chunks for c in k.choices])""",
    ),
}


def _first_answer(run: Run, name: str, variables: dict[str, str]) -> tuple[float, float]:
    """Return the milliseconds of the longest block, and of the whole process."""
    imports, ask = _CLIENTS[name]
    url = run.server.over_tls().url("chat", "prose", _TOKENS)
    command = [sys.executable, "-c", _PROGRAM.format(imports=imports, ask=ask)]
    with tempfile.TemporaryDirectory() as home:
        environment = {"HOME": home, "SSL_CERT_FILE": run.server.certificates, **variables}
        output = subprocess.check_output([*command, url, json.dumps(TOOL)], env=environment)
    text, longest, whole = json.loads(output)
    if text != workload("prose", _TOKENS, run.server.seed).sent:
        raise AssertionError(f"{name} gave the wrong answer")
    return longest * 1000, whole * 1000


async def startup(run: Run) -> None:
    """A new process to its first answer over HTTPS. Its client is made on the running loop."""
    proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{run.server.port}", "NO_PROXY": "localhost"}
    blocks, wholes = {}, {}
    for name in (TAILRACE, _TRANSPORT):  # Python compiles what has changed.
        _first_answer(run, name, {})
    for case, variables in (("HTTPS", {}), ("HTTPS, by proxy", proxy)):
        samples = [
            {name: _first_answer(run, name, variables) for name in _CLIENTS}
            for _ in range(run.rounds(7))
        ]
        for position, table in enumerate((blocks, wholes)):
            table[case] = {
                name: statistics.median(sample[name][position] for sample in samples)
                for name in _CLIENTS
            }
    for case, costs in wholes.items():
        run.record(case, costs, "ms CPU to the answer")
        run.at_least(f"{case}: openai SDK / Tailrace", costs[_SDK] / costs[TAILRACE], 3, 1.3)
    for case, costs in blocks.items():
        run.record(case, costs, "ms that the loop is blocked")
        for name in (TAILRACE, _TRANSPORT):
            run.at_most(f"{case}: ms blocked by {name}", costs[name], 50, 150)
