"""A proxy that decodes nothing, as aiohttp's public API allows: what the libraries alone cost.

Its arguments are a port, and a JSON object of upstreams' base URLs by name.
"""

import asyncio
import json
import sys

import aiohttp
from aiohttp import web

bytearray(512 * 1024)  # As in Tailrace: from now on, glibc maps no memory for each read.


async def main(port: int, upstreams: dict[str, str]) -> None:
    async def forward(request: web.BaseRequest) -> web.StreamResponse:
        url = upstreams[request.path.split("/")[1]] + "/chat/completions"
        async with session.post(url, data=await request.read()) as reply:
            response = web.StreamResponse(headers={"content-type": reply.headers["content-type"]})
            await response.prepare(request)
            while chunk := await reply.content.readany():
                await response.write(chunk)
        return response

    async with aiohttp.ClientSession() as session:
        handler = web.Server(forward, access_log=None)
        server = await asyncio.get_running_loop().create_server(handler, "127.0.0.1", port)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), json.loads(sys.argv[2])))
