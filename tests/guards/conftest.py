from tests.gateway.conftest import gateway  # noqa: F401
