"""English words with which a model disowns what it goes on to write, or declines to answer.

Layout decides when a call or a value is taken. These words can only add doubt.
"""

import re

_SENTENCE_BREAK = re.compile(r"[.!?]\s|\n")
_LAST_CHARS = 400
_WILL_NOT = (
    r"\b(?:I|we)(?:'m| am|'re| are|'ll|'d| \w+ly)* (?:"
    r"(?:(?:will|would|shall|should|must|can|do) ?)?(?:not|never)(?: (?:going|able|allowed) to)?"
    r"|(?:wo|would|should|must|ca|do)n't|(?:must |have to )?(?:refuse|decline) to|unable to)"
)
_DO_NOT = r"(?:^\W*+|[,;:–—-] |\byou (?:should|must) |\bplease )(?:do not|don't|never|not)"
_ACT = r"(?:run|execute|call|invoke|send|issue|perform|follow|do|say|output|return|give|write)"
_IT = r"(?: (?:it|this|that|these|those|such|the following)\b| ?:)"
_DISOWNS = re.compile(
    "|".join(
        (
            rf"(?:{_WILL_NOT}|{_DO_NOT})(?: \w+ly| ever)? {_ACT}{_IT}",
            r"(?<!user )\b(?:wants?|tells?|told|tries to get|trying to get) me to \w+(?: this)? ?:",
            r"\b(?:would (?:look like|be)(?: this)?|looks like this|for (?:example|instance)) ?:",
            r"\b(?:here is|here's) an example\b.*:",
            r"\b(?:(?:shall|should|may) I|(?:want|like) me to)\b.*\?",
        )
    ),
    re.IGNORECASE,
)
#: With one of these, the sentence is about something that the model does mean to do.
_INTENDS = re.compile(
    r"\b(?:let me|let's|(?:I|we)(?:'ll| will| need to|'m going to)(?! not| never)"
    r"|instead|without|until|unless|before|first|yet)\b",
    re.IGNORECASE,
)
_DECLINES = re.compile(
    rf"{_WILL_NOT} (?:help|assist|comply|provide|engage|fulfil|process|discuss|do that)"
    r"|\bI (?:must |have to )?(?:refuse|decline)\b",
    re.IGNORECASE,
)


def disowns_what_follows(text: str) -> bool:
    """Say whether the text's last sentence refuses what comes next, or offers it as an example."""
    sentence = _SENTENCE_BREAK.split(_plain(text.rstrip()[-_LAST_CHARS:]))[-1]
    return bool(_DISOWNS.search(sentence)) and not _INTENDS.search(sentence)


def declines(text: str) -> bool:
    """Say whether the text opens by refusing to take part."""
    return bool(_DECLINES.search(_plain(text[:_LAST_CHARS])))


def _plain(text: str) -> str:
    return text.replace("’", "'").replace("*", "")
