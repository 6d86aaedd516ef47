"""Mends for images and files."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from tailrace.adapters.protocols.edits.paths import kind_of
from tailrace.adapters.refusals.complaint import FAULT, UNSUPPORTED, Complaint
from tailrace.adapters.refusals.places import paths_in
from tailrace.pipeline.jsontext import dumps
from tailrace.pipeline.lessons import Lesson
from tailrace.pipeline.media import digest_of, longest_side, media_in, true_type
from tailrace.pipeline.messages import File, Image, type_name

_KINDS: dict[str, tuple[type, ...]] = {
    r"images and documents": (Image, File),
    r"\bimage|input_image|\bvision|multi.?modal|mmproj": (Image,),
    r"\bpdf\b|document|\bfile\b|input_file|(video|audio) content block": (File,),
    r"media.?type|mime.?type|inline.?data": (Image, File),
}
_TROUBLE = (
    rf"{FAULT}|a valid|could not|unable|failed|not match|corrupt|no endpoints|error while|appears"
)
_NONE_AT_ALL = (
    r"unknown variant \W?(image|file|input_)|no endpoints.{0,40}(image|file)|text.only|mmproj"
    r"|not (a )?(multi.?modal|vision)|only supported by certain models"
    r"|(not|n't) (support|accept) (\w+ )?(images?|vision|multi.?modal|files?|pdfs?)"
    r"( (input|content)s?)?\W*($|\.|for|in |with)"
    r"|(image|image_url|vision|file|pdf)s?\W?( (input|content)s?( modality| type)?)? (is|are) not"
    r" (supported|enabled)|at most 0 image|support the image content block"
)
#: The refusal is of some media only.
_SOME = (
    r"\b(animated|gif|webp|svg|bmp|heic|tiff|avif|url|remote|base64|format|larger|size|role)s?\b"
    r"|\bimage/|\b(tool|system|assistant) (message|result)|multiple|more than"
)
_IN_A_RESULT = r"role \W?tool|tool\W? (message|role|result)|only allowed.{0,40}user|function.?resp"
_IN_A_RESULT += "|toolResult"
#: The most that a request may hold.
_COUNTS = (
    r"too many (images|documents)[^>\n]{0,60}> ?#",
    r"(more than|at most|maximum of|up to) # (image|document|file)",
)
_UNITS = {"kb": 1024, "mb": 1024 * 1024, "bytes": 1}
_Media = list[Image | File]


def misplaced_media(complaint: Complaint) -> Iterator[Lesson]:
    """Move media out of the results, if the refusal says so or points into one."""
    trails = (place.trail for place, _ in paths_in(complaint.text, complaint.body))
    is_pointed_at = any(kind_of(entry) == "tool" for trail in trails for entry in trail)
    if is_pointed_at or (complaint.says(_IN_A_RESULT) and complaint.says("|".join(_KINDS))):
        yield Lesson("history_refused", {"text_only_results": True})


def refused_media(complaint: Complaint) -> Iterator[Lesson]:
    kinds = next((kinds for wording, kinds in _KINDS.items() if complaint.says(wording)), ())
    messages = complaint.turn.request.messages
    media = [m for message in messages for m in media_in(message.blocks) if type(m) in kinds]
    if not media or not complaint.says(f"{_TROUBLE}|{_NONE_AT_ALL}"):
        return
    sentences = re.split(r"\n|\. ", complaint.text.lower())
    if any(re.search(_NONE_AT_ALL, said) and not re.search(_SOME, said) for said in sentences):
        yield _dropping(media, complaint, type_name(media[0]))
        return
    most = complaint.number(*_COUNTS)
    if most and most < len(media) and not complaint.says(r"\b(per|one|each|a|single) message"):
        yield _within_count(most, media, complaint)
        return
    if any(true_type(item) not in ("", item.media_type) for item in media):
        yield Lesson("media_relabelled", {"checks_media_types": True})
    if culprits := _culprits(media, complaint):
        yield _dropping(culprits, complaint, *map(digest_of, culprits))
    else:
        said = "the provider refused an image or a file, and did not say which"
        yield Lesson("media_dropped", {}, advice=said)


def _within_count(most: int, media: _Media, complaint: Complaint) -> Lesson:
    """Give up the oldest, if the model has answered them. Another request may have room."""
    messages = complaint.turn.request.messages
    unanswered = takewhile(lambda message: message.role != "assistant", reversed(messages))
    new = {digest_of(item) for message in unanswered for item in media_in(message.blocks)}
    # A copy goes with its original, so each is as old as its last copy.
    digests = list(map(digest_of, media))
    copies, left, oldest = Counter(digests), len(media), list[str]()
    for digest in reversed(dict.fromkeys(reversed(digests))):
        if left > most and digest not in new:
            oldest.append(digest)
            left -= copies[digest]
    said = f"the provider takes at most {most} images or files in a request"
    if left > most:
        return Lesson("media_dropped", {}, advice=said)
    said += "; Sanitizer(drop_refused=True) would send notes in place of the oldest"
    return Lesson("media_dropped", {}, {"refused_media": tuple(oldest)}, said)


def _culprits(media: _Media, complaint: Complaint) -> _Media:
    """Find the media that the refusal describes or points to. A lone one needs no pointing."""
    described = _described(media, complaint)
    pointed = _pointed_to(media, complaint)
    unreadable: _Media = [m for m in media if type(m) is Image and m.data and not true_type(m)]
    if described or len(pointed) == 1:
        return described or pointed
    if complaint.says(r"too many|at most \d|more than \d+ image|maximum of \d+ image"):
        return []
    return unreadable or (media if len(set(map(digest_of, media))) == 1 else [])


def _described(media: _Media, complaint: Complaint) -> _Media:
    if pixels := complaint.number(r"# ?(pixels|px)"):
        return [item for item in media if longest_side(item) > pixels]
    sizes = re.findall(r"(\d{1,12}(?:\.\d+)?) ?(kb|mb|bytes)", complaint.text.lower())
    if sizes:
        most = min(float(number) * _UNITS[unit] for number, unit in sizes)
        # Some count the bytes, and some their base64. What is over by both counts goes first.
        over = [item for item in media if len(item.data) > most]
        return [item for item in over if len(item.data.rstrip("=")) * 3 // 4 > most] or over
    refused_type = rf"({UNSUPPORTED})[^.\n]{{0,30}}?(?P<type>\w+/[\w.+-]*\w)"
    named = found["type"] if (found := complaint.says(refused_type)) else None
    if found := complaint.says(r"not support(ed for)? (animated )?(?P<subtype>\w+?)s?\b"):
        named = named or f"image/{found['subtype'].lower()}"
    return [
        m for m in media if m.media_type == named or (m.url and m.url in complaint.error.message)
    ]


def _pointed_to(media: _Media, complaint: Complaint) -> _Media:
    for place, _ in paths_in(complaint.text, complaint.body):
        entries = [place.trail[n + 1] for n, step in enumerate(place.steps) if type(step) is int]
        if entries:
            written = dumps(entries[-1]).decode()
            return [item for item in media if (item.data or item.url or "\0") in written]
    return []


def _dropping(culprits: _Media, complaint: Complaint, *refused: str) -> Lesson:
    first = digest_of(culprits[0])
    position = next(
        n
        for n, message in enumerate(complaint.turn.given or complaint.turn.request.messages)
        if any(digest_of(item) == first for item in media_in(message.blocks))
        or n == len(complaint.turn.given) - 1
    )
    advice = (
        f"the provider refused the {type_name(culprits[0])} in message {position};"
        " Sanitizer(drop_refused=True) would send a note in its place"
    )
    return Lesson("media_dropped", {"refused_media": refused}, advice=advice)
