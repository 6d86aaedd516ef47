"""Makes the retries that a client would have made, had a keep-alive not cost it the status."""

from tailrace.pipeline.errors import Error
from tailrace.pipeline.stage import Policy, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.retry import Retry

#: Its key in a turn's state says that a keep-alive has sent the status 200.
STATUS_IS_SPENT = object()


class LateRetry(Stage):
    """Gives `retry` a second allowance. SDKs retry a status, and never an error in a stream."""

    def __init__(self, retry: Retry) -> None:
        self._retry = retry

    def policy(self, turn: Turn) -> Policy:
        return _Late(turn, self._retry.policy(turn))


class _Late(Policy):
    def __init__(self, turn: Turn, usual: Policy) -> None:
        super().__init__(turn)
        self._usual = usual

    async def retry(self, error: Error) -> bool:
        return STATUS_IS_SPENT in self.turn.state and await self._usual.retry(error)
