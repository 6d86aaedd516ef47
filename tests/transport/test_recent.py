"""The memory of requests that have just failed."""

from tailrace.transport import recent
from tailrace.transport.failures import RecentFailures


def test_no_request_is_hashed_once_every_failure_is_forgotten(monkeypatch):
    now, hashed, failures = [1000.0], [], RecentFailures()
    monkeypatch.setattr(recent, "monotonic", lambda: now[0])
    failures.add(lambda: 1)
    assert failures.has(lambda: 1)
    now[0] += 61
    assert not failures.has(lambda: hashed.append("a body"))
    assert hashed == []
