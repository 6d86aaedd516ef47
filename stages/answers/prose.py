"""What the layout and punctuation of a reply show, in any language."""

import re
from collections.abc import Iterator

from tailrace.pipeline.messages import Block, Message, Text, Thinking, ToolResult
from tailrace.pipeline.turn import Turn

_THINK = r"(?:think|thinking|thought|reasoning)"
OPENS_THINKING = re.compile(rf"<{_THINK}>|\[THINK\]")
CLOSES_THINKING = re.compile(rf"</{_THINK}>|\[/THINK\]")

_LEADING_THINKING = re.compile(
    rf"(?:\s*+(?:{OPENS_THINKING.pattern}).*?(?:{CLOSES_THINKING.pattern}|\Z))*+", re.DOTALL
)
_END_TOKEN = re.compile(r"(?:<\|\w++\|>|</s>)\Z")
_FULL_STOPS = tuple(".!。！।۔։።")
_SENTENCE_BREAK = re.compile(r"[.!?][*_]{0,2}\s|[\n。！？।۔։።]")
_ESCAPE = re.compile(r"\\++([nrt])?")
_BULLETS = ("- ", "* ", "• ")
_QUOTES = ("“”", "«»", "「」", "『』")


def is_answer(block: Block, turn: Turn) -> bool:
    """Say whether a block is text, and not marked as the model's commentary on its work."""
    return type(block) is Text and not turn.wire_rules.is_commentary(block)


def answer_text(reply: Message, turn: Turn) -> str:
    """Return the text without the thinking that opens it. A later tag may be a quotation."""
    blocks = tuple(block for block in reply.blocks if is_answer(block, turn))
    text = Message(reply.role, blocks).text.lstrip("\ufeff")
    if turn.profile.opens_think_tag and turn.request.thinking == "off":
        # A closer alone made this thinking. In mid-sentence it may have been quoted.
        for block in reply.blocks:
            if type(block) is Thinking and block.tags and not _may_end_thinking(block.text):
                text = f"{block.text}{block.tags[1]}{text}"
    thinking = _LEADING_THINKING.match(text)
    return _END_TOKEN.sub("", text[thinking.end() if thinking else 0 :].strip()).rstrip()


def quotable_texts(turn: Turn) -> Iterator[str]:
    """Return what users and tools wrote in the caller's messages."""
    for message in turn.given:
        for block in message.blocks if message.role in ("user", "tool") else ():
            if isinstance(block, Text | ToolResult):
                yield unescaped(block.text)


def unescaped(text: str) -> str:
    """Return the text without backslashes. An escaped line break or tab becomes a line break."""
    return _ESCAPE.sub(lambda escape: "\n" if escape[1] else "", text)


def has_several_sentences(text: str) -> bool:
    return bool(_SENTENCE_BREAK.search(text.strip()))


def ends_sentence(text: str) -> bool:
    """False for a question, and for words that trail off or lead in to what follows."""
    text = text.rstrip().rstrip("*_")
    return text.endswith(_FULL_STOPS) and not text.endswith("..")


def ends_with_colon(text: str) -> bool:
    return text.rstrip().rstrip("*_").endswith((":", "："))


def continues_sentence(line: str) -> bool:
    """Say whether the line goes on from the one above: in lower case, or as a mark like a cross."""
    if line.startswith(_BULLETS):
        return False
    letter = next(filter(str.isalpha, line), None)
    return letter.islower() if letter else bool(line.strip(" \t\r-=*_`~"))


def leaves_quotation_open(text: str) -> bool:
    is_unpaired = any(sum(map(text.count, pair)) % 2 for pair in _QUOTES)
    return is_unpaired or any(text.count(mark) % 2 for mark in ('"', "```", "~~~"))


def leaves_thinking_open(text: str) -> bool:
    return bool(OPENS_THINKING.search(CLOSES_THINKING.split(text)[-1]))


def _may_end_thinking(text: str) -> bool:
    return not text.strip() or ends_sentence(text)
