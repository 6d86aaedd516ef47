"""Reads the annotations that a content filter adds to replies in OpenAI's two protocols."""

from tailrace.pipeline.messages import Json

_KEYS = ("content_filter_results", "content_filter_result", "content_filters")
CORRECTED = "a content filter blocked the reply, which its finish did not say"


def blocking_annotations(holder: Json) -> Json:
    """Return the fields of a choice or a response that say it was blocked, if any do."""
    return {key: holder[key] for key in _KEYS if holder.get(key) and _blocks(holder[key])}


def _blocks(value: object) -> bool:
    if type(value) is dict:
        is_verdict = value.get("filtered") is True or value.get("blocked") is True
        return is_verdict or any(map(_blocks, value.values()))
    return type(value) is list and any(map(_blocks, value))
