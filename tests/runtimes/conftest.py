from tests.runtimes.examples import only_loopback  # noqa: F401
