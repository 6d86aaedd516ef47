"""A reasoning store in Redis or Valkey, which several copies of a gateway can share."""

import asyncio

from redis.asyncio import BlockingConnectionPool, Redis

_PREFIX = "tailrace:"
_KEPT_SECONDS = 7 * 24 * 3600
#: A store that does not answer costs a turn its reasoning, and no more time than this.
_WAIT_SECONDS = 1
_CONNECTIONS = 64


class RedisStore:
    """A store that connects on first use. Raises ValueError for a URL that is not Redis's."""

    def __init__(self, url: str) -> None:
        url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        self._redis = Redis.from_pool(
            BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS)
        )

    async def get(self, keys: list[str]) -> list[bytes | None]:
        async with asyncio.timeout(_WAIT_SECONDS):
            values = await self._redis.mget([_PREFIX + key for key in keys])
        return [value if isinstance(value, bytes) else None for value in values]

    async def set(self, key: str, value: bytes) -> None:
        async with asyncio.timeout(_WAIT_SECONDS):
            await self._redis.set(_PREFIX + key, value, ex=_KEPT_SECONDS)

    async def complaint(self) -> str:
        """Say why it cannot be used just now. An error's own text may quote the URL."""
        try:
            await self.get(["probe"])
        except Exception as error:
            return f"it cannot be read ({type(error).__name__}); until it can, reasoning is lost"
        return ""

    async def aclose(self) -> None:
        await self._redis.aclose()
