"""Keeps a request as it came when its signature covers its body."""

import logging
import re
from functools import lru_cache
from typing import Any

from tailrace.adapters.upstream import Refusal
from tailrace.pipeline.errors import Error, InvalidRequest
from tailrace.pipeline.notices import REPAIR_KINDS, RepairKind
from tailrace.pipeline.turn import Turn

# SigV4, the HMAC schemes of other clouds, and HTTP signatures.
_SCHEME = re.compile(r"aws4-|goog4-|signature |\S*hmac", re.IGNORECASE)
_PROOF = re.compile(r"signature|digest|checksum|hmac|sha-?\d|md5")
_REPLY_REPAIRS = {
    "answer_extracted",
    "call_arguments_mended",
    "call_deltas_mended",
    "call_name_mended",
    "call_recovered",
    "end_token_removed",
    "finish_corrected",
    "think_tag_split",
}
_EDITS = REPAIR_KINDS - _REPLY_REPAIRS
_UNSIGNED = "UNSIGNED-PAYLOAD"


def is_signed(request: Any, turn: Turn) -> bool:
    """Say whether an edit of the body would make the request's headers or URL wrong."""
    headers = request.headers
    if any(headers[name] != _UNSIGNED for name in filter(_holds_proof, headers.keys())):
        return True
    if headers.get("x-amz-content-sha256") == _UNSIGNED:
        return False
    if _is_presigned(request):
        return True
    # The transport's own credentials take the place of the caller's authorization.
    return turn.credentials is None and bool(_SCHEME.match(headers.get("authorization", "")))


def has_other_proof(request: Any) -> bool:
    """Say whether a request has a proof of its body that signing again would not replace."""
    names = set(filter(_holds_proof, request.headers.keys())) - {"x-amz-content-sha256"}
    return bool(names) or _is_presigned(request)


def _is_presigned(request: Any) -> bool:
    return b"x-amz-signature=" in request.url.query.lower()


@lru_cache(maxsize=256)
def _holds_proof(header: str) -> bool:
    return bool(_PROOF.search(header))


def signs_header(request: Any, name: str) -> bool:
    """Say whether a signature lists a header, which then has to be sent."""
    headers = request.headers
    lists = (headers.get("authorization"), headers.get("signature-input"), request.url.query)
    return name in str(lists).lower()


class SignedTurn(Turn):
    """Takes over a turn that has not started, and reports repairs of its request as not made.

    A user's stage may filter content. If the request is `guarded` by one, that is never skipped.
    """

    def __init__(self, turn: Turn, guarded: bool) -> None:
        vars(self).update(vars(turn))
        self._withheld = _EDITS - {"content_sanitized"} if guarded else _EDITS
        self._request_faults: set[str] = set()
        if self.cache == "auto" and self.profile.cache_places:
            self.withhold_markers()

    def withhold_markers(self) -> None:
        self.cache = "off"
        self.notify("request_signed", "the body is signed, so no cache markers were placed")

    def withhold(self, kind: RepairKind) -> None:
        self.notify_once("request_signed", f"the body is signed, so {kind} was not applied")

    def repair(self, kind: RepairKind, text: str, level: int | None = logging.INFO) -> bool:
        if not self.attempts:
            self._request_faults.add(text)
        # Replies have this kind too. A request's were all found before its first attempt.
        is_for_reply = kind == "wire_form" and text not in self._request_faults
        if is_for_reply or kind not in self._withheld or not self.allows(kind):
            return super().repair(kind, text, level)
        self.withhold(kind)
        return False

    def refuse_edit(self) -> Error:
        """Make the error for an attempt whose body was edited. After a refusal, it is that one."""
        self.notify_once("request_signed", "the body is signed, so an edited one was not sent")
        last: Refusal | None = self.state.get(Refusal)
        if last is not None and not last.error.transient:
            return last.error
        return InvalidRequest(
            "a stage edited a request that is signed over its body, so it was not sent."
            " Authenticate with an API key, or edit the request before it is signed"
        )
