"""What Converse refuses, written without any of Tailrace's own request code."""

import base64
import re
from functools import cache
from itertools import groupby, pairwise

import botocore.session
from botocore.validate import ParamValidator


@cache
def service():
    return botocore.session.get_session().get_service_model("bedrock-runtime")


def as_arguments(node):
    """Turn a JSON body into the arguments that boto3 takes for it, whose bytes are plain."""
    if isinstance(node, list):
        return list(map(as_arguments, node))
    if not isinstance(node, dict):
        return node
    return {
        key: base64.b64decode(value) if key in ("bytes", "redactedContent") else as_arguments(value)
        for key, value in node.items()
    }


def shape_faults(body):
    """Check a body against the service model, unknown fields included."""
    shape = service().operation_model("ConverseStream").input_shape
    report = ParamValidator().validate({"modelId": "m", **as_arguments(body)}, shape)
    return report.generate_report().splitlines()


def failed(**rules):
    return [name for name, holds in rules.items() if not holds]


def _all(kind, blocks):
    return [block[kind] for block in blocks if kind in block]


def history_faults(model, body):
    messages, owed, names = body["messages"], [], []
    is_claude = "claude" in model
    if messages:
        opens_well = messages[0]["role"] == "user" or is_claude or "qwen" in model
        yield from failed(opens_with_user=opens_well)
        yield from failed(system_in_its_field=messages[0]["role"] != "system")
    yield from failed(not_empty=all(message["content"] for message in messages))
    for before, message in pairwise(messages):
        has_results = _all("toolResult", message["content"])
        yield from failed(results_together=before["role"] == "assistant" or not has_results)
    yield from failed(system=all(text.strip() for text in _all("text", body.get("system", ()))))
    for role, run in groupby(messages, lambda message: message["role"]):
        blocks = [block for message in run for block in message["content"]]
        calls, results = _all("toolUse", blocks), _all("toolResult", blocks)
        inner = [block for result in results for block in result["content"]]
        names += [document["name"] for document in _all("document", blocks + inner)]
        thoughts = [
            thought.get("reasoningText", {}) for thought in _all("reasoningContent", blocks)
        ]
        pattern = "[A-Za-z0-9]{9}" if "mistral" in model else r"[\w.:-]{1,64}"
        yield from failed(
            not_blank=all(text.strip() for text in _all("text", blocks + inner)),
            paired=sorted(result["toolUseId"] for result in results) == sorted(owed),
            results_first=not _all("toolResult", blocks[len(results) :]),
            has_tools="toolConfig" in body or not (calls or results),
            error_has_text=all(r["content"] or r.get("status") != "error" for r in results),
            objects=all(type(v) is dict for v in [c["input"] for c in calls] + _all("json", inner)),
            id_form=all(re.fullmatch(pattern, call["toolUseId"], re.ASCII) for call in calls),
            own_blocks=not (calls or thoughts) if role == "user" else not _all("image", blocks),
            document_has_text=_all("text", blocks) or not _all("document", blocks),
            no_file_beside_results=not (is_claude and results and _all("document", blocks)),
            results_alone="llama" not in model or len(results) in (0, len(blocks)),
            signatures=all(("signature" in t) == is_claude for t in thoughts if t),
            no_reasoning="llama" not in model or not thoughts,
        )
        owed = [call["toolUseId"] for call in calls]
    yield from failed(
        answered=not owed,
        names_differ=len(set(names)) == len(names),
        name_form=all(re.fullmatch(r"[\w()\[\]-]+( [\w()\[\]-]+)*", name) for name in names),
    )
