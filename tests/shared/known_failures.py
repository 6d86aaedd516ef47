"""The cases in ../shared whose feature is not built yet. Each must fail until it is."""

#: Patterns for `fnmatch`, over test ids such as `test_streams.py::test_name[chat/case]`.
KNOWN_FAILURES: list[str] = []
