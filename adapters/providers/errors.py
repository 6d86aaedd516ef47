"""Makes a typed error of whatever a provider says went wrong."""

import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC
from typing import Any

from tailrace.pipeline.errors import AuthError, Fault, LimitExceeded, ProviderError
from tailrace.pipeline.jsontext import dumps, loads

_MESSAGE_CHARS = 2000
_SEARCHED_CHARS = 20_000

# Patterns are compiled on first use, by re's own cache: most processes never see a failure.
_QUOTA = (
    r"insufficient_quota|billing_error|credit balance is too low|insufficient[ _]balance"
    r"|exceeded_current_quota|billing_hard_limit|\"quotaid\":\"[^\"]*perday"
    r"|credit_balance_exhausted|usage_limit_(reached|exceeded)|spend_limit_(reached|exceeded)"
    r"|specified (workspace )?api usage limits|too many (tokens|requests) per day"
    r"|\"code\":\"?(1113|130[89]|131[013-9]|132[01])\b"
)
_RATE_LIMIT = r"rate[ _]?limit|too many requests|resource[ _]exhausted|throttlingexception"
_OVERFLOW = (
    r"prompt (is )?too long|request_too_large|context_length_exceeded|exceeds the context window"
    r"|input token count.{0,60}exceeds the maximum|maximum (context|prompt) length"
    r"|reduce the length of the messages|exceeded model token limit|context window exceeds limit"
    r"|range of input length|exceeds? the available context size|too_many_prompt_tokens"
    r"|max(imum)? context length|input is too long|exceed context limit|maximum model length"
    r"|exceed_context_size|longer than the model's context length"
    r"|input tokens exceed the configured limit|current length is"
    r"|input tokens exceeded|too many (total text bytes|input tokens)"
    r"|.?inputs.? tokens \+ .?max_new_tokens"
)
_STALE_SIGNATURE = (
    r"invalid .?signature.? in .?thinking|bound to a different conversation"
    r"|invalid .?data.? in .?redacted_thinking|invalid_encrypted_content"
    r"|encrypted content.{0,200}could not be (verified|decrypted)"
    r"|(corrupted|invalid) thought.signature|thought.signature is (not valid|invalid)"
    r"|thinking.{0,80}blocks.{0,60}cannot be modified|items are not persisted"
    r"|item with id .?rs_\w+.? not found"
)
_THINKING_REQUIRED = r"expected .?thinking.? or .?redacted_thinking"
_BAD_KEY = (
    r'"(code|type|status|reason)":'
    r'"(api_key_invalid|authentication_error|invalid_api_key|unauthenticated)"'
    r'|"(error|message)":"incorrect api key'
)
#: AWS says so with a 403, as it does for a denial by policy.
_EXPIRED = (
    r"expiredtoken|security token included in the request is expired|bearer token has expired"
)
_WRONG_KEYS = (
    r"unrecognizedclientexception|invalidsignatureexception|make sure your api key is valid"
)
#: A 401 for someone who is known, but lacks a role. No new login cures it.
_DENIED = r'"code":"permissiondenied"|lacks the required data action|principal does not have access'
_TRANSIENT_CODE = r'overloaded|api_error|server_error|unavailable|network_error|"internal"|timeout'
_TRANSIENT_CODE += r"|(internalserver|modelstreamerror|modelnotready)exception"
_TRANSIENT_TEXT = r"overloaded|internal server error|(service|temporarily) unavailable"
_CODE_KEYS = ("code", "type", "status", "status_code", "originalStatusCode")
_MESSAGE_KEYS = ("message", "Message", "msg", "status_msg", "originalMessage")
#: Where validators quote the request. A prompt's words must not decide what kind of error it is.
_ECHOES = ("input", "body")


def http_error(
    status: int, headers: Mapping[str, str], content: bytes, secrets: Iterable[str] = ()
) -> ProviderError:
    try:
        body = loads(content, 64)
    except (ValueError, LimitExceeded):
        body = content.decode(errors="replace")
    if 300 <= status < 400:
        body = "the endpoint redirects, and Tailrace does not follow; correct base_url"
    return provider_error(body, secrets, status, headers)


def provider_error(
    body: Any,
    secrets: Iterable[str] = (),
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
) -> ProviderError:
    """Make the error for what a provider said. `status` is None if it came inside a 200."""
    for secret in secrets:
        body = _without(body, secret)
    headers = headers or {}
    detail = _innermost(body)
    codes = [detail.get(key) for key in _CODE_KEYS]
    codes.append(headers.get("x-amzn-errortype", "").partition(":")[0])
    stated = next((int(c) for c in map(str, codes) if re.fullmatch(r"[45]\d\d", c)), None)
    # A 424 is for a failure of the model behind the endpoint, whose own status says more.
    said = stated or status if status in (None, 424) else status
    text, named = _searchable(body), _searchable(codes)
    retry_after = _retry_after(headers, text)
    fault = _fault(text, named, said, retry_after)
    if said is None:
        transient = fault == "rate_limit" or bool(
            re.search(_TRANSIENT_CODE, named) or re.search(_TRANSIENT_TEXT, text)
        )
    else:
        transient = said in (402, 408, 409, 429) or said >= 500  # A 402 with no delay is a quota.
        # AWS throttles with a 400 too, and a 424 may only say in words that the fault will pass.
        transient |= "throttlingexception" in named or (said == 424 and "request again" in text)
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), transient)
    rejected = said == 401 or (said in (None, 400) and re.search(_BAD_KEY, text))
    rejected = rejected or fault == "credential_expired"
    rejected = rejected or (said == 403 and re.search(_WRONG_KEYS, named + text))
    return (AuthError if rejected else ProviderError)(
        _message(detail),
        status=status,
        code=next((str(code) for code in codes if isinstance(code, str) and code), None),
        fault=fault,
        transient=transient and fault in ("rate_limit", "other") and not rejected,
        retry_after=retry_after,
        body=body,
    )


def _without(body: Any, secret: str) -> Any:
    """Mask a key that was echoed. Keys as short as "none" or "x" stand in for having none."""
    if isinstance(body, dict):
        return {_without(key, secret): _without(value, secret) for key, value in body.items()}
    if isinstance(body, list):
        return [_without(value, secret) for value in body]
    return body.replace(secret, "[key]") if isinstance(body, str) and len(secret) > 5 else body


def _searchable(body: Any) -> str:
    return dumps(_without_echoes(body))[:_SEARCHED_CHARS].decode(errors="replace").lower()


def _without_echoes(body: Any) -> Any:
    if isinstance(body, dict):
        return {key: _without_echoes(value) for key, value in body.items() if key not in _ECHOES}
    return list(map(_without_echoes, body)) if isinstance(body, list) else body


def _innermost(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        return _innermost(body[0])
    if not isinstance(body, dict):
        return {"message": body}
    inner = body.get("error") or body.get("detail")
    if isinstance(inner, str):
        return {"message": inner, **body}
    return _innermost(inner) if isinstance(inner, dict | list) else body


def _message(detail: dict[str, Any]) -> str:
    message = next(filter(None, map(detail.get, _MESSAGE_KEYS)), None)
    if not isinstance(message, str):
        known = message or {key: value for key, value in detail.items() if value}
        message = dumps(known).decode() if known else "the provider gave no reason"
    if message.lstrip().startswith("<"):
        message = " ".join(re.sub(r"<[^<>]*>", " ", message[:_SEARCHED_CHARS]).split())
    metadata = detail.get("metadata")
    if isinstance(metadata, dict) and isinstance(metadata.get("raw"), str):
        message += f" ({metadata['raw']})"
    return message[:_MESSAGE_CHARS]


def _fault(text: str, codes: str, status: int | None, retry_after: float | None) -> Fault:
    if status == 403 and re.search(_EXPIRED, codes + text):
        return "credential_expired"
    if re.search(_QUOTA, text) or (status == 402 and retry_after is None):
        return "quota"
    if status in (429, 402) or re.search(_RATE_LIMIT, codes if status else text):
        return "rate_limit"
    if status in (401, 403) and re.search(_DENIED, text):
        return "denied"
    if re.search(_OVERFLOW, text):
        return "context_overflow"
    if re.search(_STALE_SIGNATURE, text):
        return "stale_signature"
    if re.search(_THINKING_REQUIRED, text):
        return "thinking_required"
    return "other"


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    number = r"\d{1,12}(?:\.\d+)?"
    milliseconds = headers.get("retry-after-ms", "")
    if re.fullmatch(number, milliseconds) and float(milliseconds):
        return float(milliseconds) / 1000
    if re.fullmatch(number, stated := headers.get("retry-after", "")):
        return float(stated)
    if stated:
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            date = parsedate_to_datetime(stated)  # One of HTTP's three forms names no zone.
            return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time(), 0)
    delay = re.search(rf'"retrydelay":"({number})s"', text)
    return float(delay[1]) if delay else None
