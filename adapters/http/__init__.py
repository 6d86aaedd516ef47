"""Sending a request and reading its bytes, over aiohttp or httpx."""
