"""One of a gateway's models."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from tailrace.adapters.providers.endpoints import PROVIDERS, split_name
from tailrace.adapters.providers.hosts import is_loopback
from tailrace.adapters.providers.serving import SERVING
from tailrace.base_model import BaseModel
from tailrace.gateway.late_retry import LateRetry
from tailrace.pipeline.errors import Error
from tailrace.pipeline.host import Host
from tailrace.pipeline.request import Request
from tailrace.pipeline.stage import Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.resend.retry import Retry
from tailrace.transport.settings import TransportSettings


class Backend(BaseModel):
    """An upstream model. It takes `Model`'s arguments; `observers` see each turn."""

    _host = Host()

    def __init__(
        self,
        name: str,
        transport_options: dict[str, Any],
        observers: Sequence[Stage] = (),
        **arguments: Any,
    ) -> None:
        super().__init__(name, **arguments)
        self.endpoint = endpoint = self._endpoint
        self.settings = TransportSettings(self._assembly, self._sender, **transport_options)
        self.observers = observers
        self.late_retries = [LateRetry(s) for s in self._assembly.stages if isinstance(s, Retry)]
        #: Whether the body names the model. If not, the URL does.
        self.names_model = "model" in endpoint.protocol.codec.new_body(self.target)
        provider, _ = split_name(name, arguments.get("base_url") is not None)
        provider = provider or _provider_at(endpoint.host)
        serving = SERVING.get(endpoint.protocol.name)
        #: Whether it is the vendor for whom its protocol's clients mean their ids.
        self.is_own_vendor = serving is not None and provider in serving.vendors
        # The operator's own server on this machine is no vendor, so its bodies go as they came.
        may_see_ids = self.is_own_vendor or (not provider and is_loopback(endpoint.host))
        #: The fields of a body that it may not see.
        self.hidden_fields = serving.id_fields if serving and not may_see_ids else ()

    def new_turn(self, request: Request) -> Turn:
        turn = self._assembly.turn(request, self.target, self._host)
        turn.credentials, turn.account = self._credentials, self.endpoint.account
        return turn

    def complaint(self) -> str:
        """Say why no request could be sent, such as a missing key. A login is not looked at."""
        try:
            if self._credentials is None:
                self.endpoint.address(self.new_turn(Request()), {})
        except Error as error:
            return str(error)
        return ""

    async def aclose(self) -> None:
        await self._sender.aclose()


def _provider_at(host: str) -> str:
    for name, vendor in PROVIDERS.items():
        if any(urlsplit(url).netloc == host for url in vendor.bases.values()):
            return name
    return ""
