"""For tests in which something must happen within a real timeout."""

import inspect
from contextlib import suppress
from functools import wraps

_SCALES = (1, 5, 25)


def scaled(test):
    """Runs a test with `scale=1`, and again with larger scales for as long as it fails.

    The test multiplies all its times by `scale`. So it is quick on an idle machine, passes on a
    loaded one, and fails at every scale if the behaviour is wrong.
    """

    @wraps(test)
    def run(**fixtures):
        for scale in _SCALES[:-1]:
            with suppress(Exception):
                return test(**fixtures, scale=scale)
        return test(**fixtures, scale=_SCALES[-1])

    @wraps(test)
    async def run_async(**fixtures):
        for scale in _SCALES[:-1]:
            with suppress(Exception):
                return await test(**fixtures, scale=scale)
        return await test(**fixtures, scale=_SCALES[-1])

    wrapper = run_async if inspect.iscoroutinefunction(test) else run
    signature = inspect.signature(test)
    fixtures = [p for p in signature.parameters.values() if p.name != "scale"]
    wrapper.__signature__ = signature.replace(parameters=fixtures)
    return wrapper
