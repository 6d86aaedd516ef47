"""A caller's labels, and the ways in which a reply may spell them."""

import re
from collections.abc import Iterable
from unicodedata import normalize

from tailrace.pipeline.errors import InvalidRequest

# Latin, Greek and Cyrillic. Other scripts may join a label to the words around it.
_LETTER = "[0-9A-Za-zÀ-ɏͰ-ԯ]"
_SEPARATOR = re.compile(r"(?<=[^\W_])[\s_-]++(?=[^\W_])")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
# Shorter capitals, such as NO, are too often part of another word.
_DISTINCT_CHARS = 4


class Labels:
    def __init__(self, labels: Iterable[str]) -> None:
        self.names = [labels] if isinstance(labels, str) else list(labels)
        self._by_key = {_key(name): name for name in self.names if isinstance(name, str)}
        if not self.names or "" in self._by_key or len(self._by_key) != len(self.names):
            raise InvalidRequest("labels must be one or more words that differ by more than case")
        self._longest_first = sorted(self.names, key=len, reverse=True)
        self._mention = re.compile("|".join(f"({_mention(n)})" for n in self._longest_first))
        stems = (f"({_mention(name, as_stem=True)})" for name in self._longest_first)
        self._stem = re.compile("|".join(stems))

    def spelled(self, text: str) -> str | None:
        """Return the label that is the whole of `text`, in any case."""
        return self._by_key.get(_key(text))

    def named_in(self, text: str) -> list[str]:
        """A label for each time that `text` names one, whatever it says of it."""
        return self._found(self._mention, text)

    def hinted_in(self, text: str) -> set[str]:
        """Return the labels that `text` names, or that start one of its words, as in `blocked`."""
        return {*self.named_in(text), *self._found(self._stem, text)}

    def _found(self, pattern: re.Pattern[str], text: str) -> list[str]:
        mentions = pattern.finditer(_normalized(text))
        return [self._longest_first[(mention.lastindex or 1) - 1] for mention in mentions]

    def starts_another(self, label: str) -> bool:
        return sum(key.startswith(_key(label)) for key in self._by_key) > 1


def is_stated_in(text: str, label: str) -> bool:
    """Say whether the label ends a line or a string, with no words before it in its sentence."""
    marks = r"[^\w\n]{0,12}"
    pattern = rf'(?:^|[.:!?。>]){marks}(?:{_mention(label)}){marks}(?:$|</|"[,}}])'
    return bool(re.search(pattern, _normalized(text), re.MULTILINE))


def _normalized(text: str) -> str:
    return _INVISIBLE.sub("", normalize("NFKC", text)).replace("\\_", "_").strip()


def _key(text: str) -> str:
    return _SEPARATOR.sub(" ", _normalized(text)).casefold()


def _mention(label: str, as_stem: bool = False) -> str:
    """A pattern for the label as a word in any case, or in capitals within one, as in BLOCKED."""
    label = _normalized(label)
    spelling = r"[\s_-]++".join(map(re.escape, _SEPARATOR.split(label)))
    before = f"(?<!{_LETTER})" if re.match(_LETTER, label[:1]) else ""
    after = f"(?!{_LETTER})" if re.match(_LETTER, label[-1:]) else ""
    is_distinct = len(label) >= _DISTINCT_CHARS and label.upper().isupper()
    word = f"{before}(?i:{spelling}){'' if as_stem and is_distinct else after}"
    return f"{word}|{re.escape(label.upper())}" if is_distinct else word
