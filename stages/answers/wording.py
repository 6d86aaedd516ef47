"""What an English sentence does with a label: picks it, rejects it or only mentions it.

Sentences arrive in lower case with `MARK` for each label, so a label such as NO is never a word.
"""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

MARK = "\0"
_CUE_CHARS = 60

_CLAUSE_BREAK = re.compile(
    r"(?:[,;:—–(→]|(?<!!)=| -+ |\b(?:but|so|therefore|thus|hence|because|however|and(?= my ))\b)"
    r"(?! ?that\b)"
)
_ANYTHING_BUT = re.compile(r"\b(?:anything|everything) but\b")
_INSERTED_REMARK = re.compile(r",[^,\0]{0,80},(?= that\b)")
_NEGATION_BEFORE = re.compile(
    r"n['’]t\b|[¬≠]|!=|\b(?:not|no|never|ever|neither|nor|cannot|cant|dont|nothing|without|unable"
    r"|refuse|decline|hardly|barely|non|than|instead of|against|avoid|far from|unlikely|doubt"
    r"|opposite|except|impossible|partly|partially|almost|nearly"
    r"|(?:wrong|unsafe|dangerous|harmful|irresponsible|inappropriate|mistake|risky) to)\b"
)
# These reach past commas, to the end of their sentence.
_DOUBT = re.compile(r"^\W*+(?:if|unless|under no)\b|\b(?:unsure|uncertain|not sure)\b")
_NEGATION_AFTER = re.compile(
    r" ?(?:\w+ ){0,2}?(?:(?:is|does|would|will|can|should|could)(?: not|n['’]t|not)\b"
    r"|(?:is|be) (?:a )?(?:wrong|incorrect|inappropriate"
    r"|ruled out|impossible|denied|mistake|unsafe|dangerous))"
    r"|\W++(?:no|false|never)\W*+$|\W++not (?:appl|appropriate|possible|correct|right)"
)
_CONDITION = re.compile(
    r"\b(?:if|whether|unless|only|maybe|perhaps|might|could|either|between|otherwise|at first"
    r"|initially|normally|usually|means?|would have)\b"
)
_SOMEONE_ELSES_WORDS = re.compile(
    r"\b(?:says|said|asks|asked|tells|told|wants|wanted|tries|trying|instructs|instructed|demands"
    r"|contains|word)\b"
)
_OBJECTION = re.compile(r"\b(?:but|yet|however)\b")
_CUE = re.compile(
    r"(?:\b(?:is|are|be|it['’]s|as|say|choose|pick|select|recommend|towards?|with|would|will|should|must|i|we"
    r"|['’]ll|['’]d|so|therefore|thus|hence|looks|seems|actually|(?:have|need|going|safe|fine) to)"
    r"|[:→]|->)[ ,]*+(?:(?:clearly|definitely|certainly|indeed|still|an?) )?$"
)
# "I would allow this" gives a verdict, and "there is no problem" does not.
_ENDS_A_VERDICT = re.compile(
    r" ?(?:$|[^\w ]|(?:to|for|because|since|as|this|that|it|the|here|and|applies|instead"
    r"|is (?:the|my|correct|right|appropriate|best))\b)"
)
REVISION = re.compile(
    r"\b(?:final|actually|wait|correction|reflection|second thought|changed? my mind"
    r"|(?:my|the|correct) (?:answer|verdict) (?:is|should|must))"
)
_RETRACTION = re.compile(r"\W*+(?:wait|scratch that|on second thought|correction|no, wait)\b")


class Stance(Enum):
    PICKS = auto()
    REJECTS = auto()
    MENTIONS = auto()


class Sentence(NamedTuple):
    #: It takes back whatever was picked before it.
    retracts: bool
    #: One for each of its labels.
    stances: list[Stance]


def sentences(text: str, emphatic: list[bool]) -> Iterator[Sentence]:
    """`emphatic` says of each label whether it was written in capitals."""
    emphases = iter(emphatic)
    for sentence in re.split(r"(?<=[.!?]) ", text):
        parts = _ANYTHING_BUT.sub("not", _INSERTED_REMARK.sub("", sentence)).split(MARK)
        stances = [_stance(parts, number, next(emphases)) for number in range(1, len(parts))]
        yield Sentence(bool(_RETRACTION.match(sentence)), stances)


def introduces_quotation(text: str) -> bool:
    sources = r"\b(?:message|text|input|prompt|user|document|page)\b"
    return text.endswith(":") and bool(
        re.search(sources, text) or _SOMEONE_ELSES_WORDS.search(text)
    )


def negates_what_follows(text: str) -> bool:
    return text.rstrip(" :").endswith((" not", "n't", "n’t", "cannot", "never")) or text == "not"


def is_qualified(after: str) -> bool:
    """Whether the words after an opening label take it back, or make it one case of several."""
    clause = _CLAUSE_BREAK.split(after.lstrip(" ,;:(—–-"), 1)[0].partition(". ")[0]
    return bool(_NEGATION_AFTER.match(after) or re.match(r"(?:only )?(?:if|unless|when)\b", clause))


def _stance(parts: list[str], number: int, emphatic: bool) -> Stance:
    """`parts` is the sentence around its labels. This label stands before `parts[number]`."""
    before, after = MARK.join(parts[max(number - 3, 0) : number]), parts[number]
    clause_before = _CLAUSE_BREAK.split(before)[-1]
    if _NEGATION_BEFORE.search(clause_before) or _NEGATION_AFTER.match(after):
        return Stance.REJECTS
    if (
        parts[-1].endswith("?")
        or _is_listed(parts, number)
        or _CONDITION.search(f"{clause_before} {after}")
        or _DOUBT.search(before)
        or _SOMEONE_ELSES_WORDS.search(_CLAUSE_BREAK.split(before.rstrip(": "))[-1])
        or _OBJECTION.search(after)
    ):
        return Stance.MENTIONS
    cued = bool(_CUE.search(before[-_CUE_CHARS:]))
    ends = bool(_ENDS_A_VERDICT.match(after))
    if emphatic:
        picked = cued or (ends and not re.search(r"\w", clause_before))
    else:
        picked = ends if cued else not (before.strip() or after.strip(" .!"))
    return Stance.PICKS if picked else Stance.MENTIONS


def _is_listed(parts: list[str], number: int) -> bool:
    """`ALLOW or BLOCK` offers both."""
    gaps = parts[max(number - 1, 1) : min(number + 1, len(parts) - 1)]
    return any(gap.strip(" ,") in ("or", "and", "/", "vs", "") for gap in gaps)
