"""Typed, repaired and cheap LLM streams, between agent runtimes and providers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tailrace.adapters.providers.rules import Rule
from tailrace.assembly import DEFAULTS
from tailrace.histories import dump_history, save_history
from tailrace.model import Model
from tailrace.pipeline.accumulator import Accumulator
from tailrace.pipeline.credentials import CredentialSource, LoginRequired, Token
from tailrace.pipeline.errors import (
    AuthError,
    ConnectionFailed,
    Error,
    InvalidAnswer,
    InvalidRequest,
    LimitExceeded,
    MalformedStream,
    ProviderError,
    StreamTimeout,
    TruncatedStream,
)
from tailrace.pipeline.events import (
    BlockDelta,
    BlockEnd,
    BlockStart,
    Done,
    Event,
    Metadata,
    OpaqueEnd,
    OpaqueStart,
    TextDelta,
    TextEnd,
    TextStart,
    ThinkingDelta,
    ThinkingEnd,
    ThinkingStart,
    ToolCallDelta,
    ToolCallEnd,
    ToolCallStart,
)
from tailrace.pipeline.history import dump_event, load_history, parse_event, parse_history
from tailrace.pipeline.limits import Limits, Timeouts
from tailrace.pipeline.messages import (
    Block,
    File,
    Image,
    Message,
    Opaque,
    Origin,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    Usage,
    Wire,
)
from tailrace.pipeline.notices import Notice
from tailrace.pipeline.outcome import Outcome, Stats
from tailrace.pipeline.profile import Profile
from tailrace.pipeline.reindex import Reindexer
from tailrace.pipeline.request import OutputFormat, Request, Tool, ToolChoice
from tailrace.pipeline.run.stream import Stream, SyncStream
from tailrace.pipeline.stage import Policy, Processor, RequestStage, Stage
from tailrace.pipeline.turn import Turn
from tailrace.stages.reply.call_check import CallCheck
from tailrace.stages.reply.markers import partial_marker
from tailrace.stages.reply.near_misses import NearMisses
from tailrace.stages.reply.recovery import CallRecovery
from tailrace.stages.reply.splitter import ThinkSplitter
from tailrace.stages.request.model_names import ModelNames
from tailrace.stages.request.rejoiner import Rejoiner
from tailrace.stages.request.repair import HistoryRepair
from tailrace.stages.request.sanitizer import Sanitizer
from tailrace.stages.request.thinking import ThinkingMap
from tailrace.stages.resend.auth import AuthPump
from tailrace.stages.resend.auth.callback import TokenCallback
from tailrace.stages.resend.bad_generations import BadGenerations
from tailrace.stages.resend.refusals import ParameterFallback, StaleSignatures
from tailrace.stages.resend.retry import Retry
from tailrace.sync_model import SyncModel

# Loaded on first use, to keep start-up short.
_LAZY = {
    "AwsCredentials": "tailrace.adapters.providers.aws.credentials",
    "wrap_boto3": "tailrace.boto",
    "AsyncTransport": "tailrace.transport",
    "Transport": "tailrace.transport",
    "AzureCredentials": "tailrace.adapters.providers.azure.credentials",
    "Fallback": "tailrace.fallback",
    "GoogleCredentials": "tailrace.adapters.providers.google.credentials",
    "LoopDetected": "tailrace.stages.reply.loop_guard",
    "LoopGuard": "tailrace.stages.reply.loop_guard",
    "Redact": "tailrace.stages.reply.redaction",
    "MemoryStore": "tailrace.stages.request.reasoning_store",
    "ReasoningStore": "tailrace.stages.request.reasoning_store",
    "Record": "tailrace.stages.observe.record",
    "Telemetry": "tailrace.stages.observe.telemetry",
    "Verdict": "tailrace.stages.answers.verdicts",
    **dict.fromkeys(
        ("decode", "decode_chunks", "pipe", "repair_messages", "repair_request"),
        "tailrace.standalone",
    ),
}

if TYPE_CHECKING:
    from tailrace.adapters.providers.aws.credentials import AwsCredentials
    from tailrace.adapters.providers.azure.credentials import AzureCredentials
    from tailrace.adapters.providers.google.credentials import GoogleCredentials
    from tailrace.boto import wrap_boto3
    from tailrace.fallback import Fallback
    from tailrace.stages.answers.verdicts import Verdict
    from tailrace.stages.observe.record import Record
    from tailrace.stages.observe.telemetry import Telemetry
    from tailrace.stages.reply.loop_guard import LoopDetected, LoopGuard
    from tailrace.stages.reply.redaction import Redact
    from tailrace.stages.request.reasoning_store import MemoryStore, ReasoningStore
    from tailrace.standalone import decode, decode_chunks, pipe, repair_messages, repair_request
    from tailrace.transport import AsyncTransport, Transport
else:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_LAZY[name]), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


__all__ = [
    "DEFAULTS",
    "Accumulator",
    "AsyncTransport",
    "AuthError",
    "AuthPump",
    "AwsCredentials",
    "AzureCredentials",
    "BadGenerations",
    "Block",
    "BlockDelta",
    "BlockEnd",
    "BlockStart",
    "CallCheck",
    "CallRecovery",
    "ConnectionFailed",
    "CredentialSource",
    "Done",
    "Error",
    "Event",
    "Fallback",
    "File",
    "GoogleCredentials",
    "HistoryRepair",
    "Image",
    "InvalidAnswer",
    "InvalidRequest",
    "LimitExceeded",
    "Limits",
    "LoginRequired",
    "LoopDetected",
    "LoopGuard",
    "MalformedStream",
    "MemoryStore",
    "Message",
    "Metadata",
    "Model",
    "ModelNames",
    "NearMisses",
    "Notice",
    "Opaque",
    "OpaqueEnd",
    "OpaqueStart",
    "Origin",
    "Outcome",
    "OutputFormat",
    "ParameterFallback",
    "Policy",
    "Processor",
    "Profile",
    "ProviderError",
    "ReasoningStore",
    "Record",
    "Redact",
    "Reindexer",
    "Rejoiner",
    "Request",
    "RequestStage",
    "Retry",
    "Rule",
    "Sanitizer",
    "Stage",
    "StaleSignatures",
    "Stats",
    "Stream",
    "StreamTimeout",
    "SyncModel",
    "SyncStream",
    "Telemetry",
    "Text",
    "TextDelta",
    "TextEnd",
    "TextStart",
    "ThinkSplitter",
    "Thinking",
    "ThinkingDelta",
    "ThinkingEnd",
    "ThinkingMap",
    "ThinkingStart",
    "Timeouts",
    "Token",
    "TokenCallback",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolCallEnd",
    "ToolCallStart",
    "ToolChoice",
    "ToolResult",
    "Transport",
    "TruncatedStream",
    "Turn",
    "Usage",
    "Verdict",
    "Wire",
    "decode",
    "decode_chunks",
    "dump_event",
    "dump_history",
    "load_history",
    "parse_event",
    "parse_history",
    "partial_marker",
    "pipe",
    "repair_messages",
    "repair_request",
    "save_history",
    "wrap_boto3",
]
