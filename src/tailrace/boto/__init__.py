"""The whole pipeline inside a boto3 client, through botocore's hooks."""

from collections.abc import Callable
from inspect import iscoroutinefunction
from typing import Any, TypeVar, Unpack

from tailrace.assembly import Assembly, Options
from tailrace.credentials import Credentials, source_of
from tailrace.pipeline.errors import InvalidRequest
from tailrace.stages.request.reasoning_store import ReasoningStore
from tailrace.stages.resend.retry import Retry
from tailrace.transport.settings import TransportSettings

Client = TypeVar("Client")


def wrap_boto3(
    client: Client,
    *,
    credentials: Credentials | None = None,
    store: ReasoningStore | bool | None = True,
    scope: str | Callable[[], str] = "",
    stream_calls: bool = False,
    raise_cut_calls: bool | None = None,
    **options: Unpack[Options],
) -> Client:
    """Run the pipeline on a `bedrock-runtime` client's model calls, and return the client.

    The options are a transport's. Wrapping a client again replaces them.
    """
    service = getattr(getattr(client, "meta", None), "service_model", None)
    if getattr(service, "service_name", None) != "bedrock-runtime":
        raise InvalidRequest('wrap_boto3 takes a client, as from boto3.client("bedrock-runtime")')
    if iscoroutinefunction(getattr(client, "close", None)):
        raise InvalidRequest("wrap_boto3 cannot serve aiobotocore's clients; use tailrace.Model")
    from tailrace.adapters.providers.aws.sender import BotocoreSender
    from tailrace.boto.hooks import Hooks

    stages = list(options.get("stages", ()))
    if options.get("defaults", True) and not any(isinstance(stage, Retry) for stage in stages):
        options["stages"] = [*stages, _retry_for(client)]
    else:
        options["stages"] = stages
    assembly, sender = Assembly(**options), BotocoreSender(client)
    settings = TransportSettings(assembly, sender, store, scope, stream_calls, raise_cut_calls)
    Hooks(client, settings, None if credentials is None else source_of(credentials)).register()
    return client


def _retry_for(client: Any) -> Retry:
    """Make the stage that takes over botocore's retries. It tries at least as often and as long."""
    given = client.meta.config.retries
    attempts = given.get("total_max_attempts") or (5 if given.get("mode") == "legacy" else 3)
    return Retry(max(attempts - 1, Retry().retries), max_backoff=20)
