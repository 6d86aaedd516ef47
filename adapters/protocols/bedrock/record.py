"""The record of the Converse protocol."""

from tailrace.adapters.protocols.bedrock.decode import ConverseDecoder
from tailrace.adapters.protocols.bedrock.encode import ConverseEncoder
from tailrace.adapters.protocols.bedrock.framing import ConverseFramer
from tailrace.adapters.protocols.bedrock.invoke import INVOKE
from tailrace.adapters.protocols.bedrock.repairs import RULES
from tailrace.adapters.protocols.bedrock.request import CODEC
from tailrace.adapters.protocols.record import Protocol, path_segment

BEDROCK = Protocol(
    "bedrock",
    routes=(r"/model/(?P<model>.+)/converse(?P<stream>-stream)?$",),
    path=lambda model: f"/model/{path_segment(model, safe='')}/converse-stream",
    stream_suffix="-stream",
    codec=CODEC,
    decoder=ConverseDecoder,
    encoder=ConverseEncoder,
    reply_sign=(
        rb":event-type\x07\x00(?!\x05chunk)|:(?:exception-type|error-code)\x07"
        rb'|"stopReason"\s*:|"output"\s*:\s*\{\s*"message"\s*:'
        rb'|\A\{\s*"[Mm]essage"\s*:\s*"(?:[^"\\]|\\.)*+"\s*\}\Z'  # An error's body.
    ),
    framer=ConverseFramer,
    history_rules=RULES,
    headers=lambda body, profile: {"accept": ConverseFramer.content_type},
    variants=(("invoke", INVOKE),),
)
