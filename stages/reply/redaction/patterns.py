"""Makes a regular expression usable on text that has not all arrived.

`re` cannot say whether a search looked at the end of its input, so the pattern is rewritten to
succeed whenever it does. That takes `re`'s own parser, which has no public name.

The partial matching of the `regex` package will not do: it prefers any full match, so it finds `b`
for `abcd|b` in "abc", and would let the start of a secret go.
"""

import re
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

_END = (_parser.AT, _parser.AT_END_STRING)
_ANYTHING = _parser.parse(r"[\s\S]")
_CHARACTERS = (_parser.LITERAL, _parser.NOT_LITERAL, _parser.ANY, _parser.IN)
_REPEATS = (_parser.MAX_REPEAT, _parser.MIN_REPEAT, _parser.POSSESSIVE_REPEAT)


class OpenPattern:
    """A pattern in two forms: `exact` as it was given, and `open` for a text that may go on.

    A match of `open` that stops short of the text's end is a match of `exact`, whatever follows.
    One that reaches the end starts at the first place where more text could make a difference.
    """

    def __init__(self, exact: re.Pattern[str]) -> None:
        self.exact = exact
        #: How many characters before a match can bear on it.
        self.behind = 1
        self._looks_ahead = 0
        tree = _parser.parse(exact.pattern, exact.flags)
        self._state = tree.state
        self.open: re.Pattern[str] = _compiler.compile(self._opened(tree), exact.flags)

    def _opened(self, items: Any) -> Any:
        return self._sequence(*(self._opened_item(*item) for item in items))

    def _opened_item(self, kind: Any, value: Any) -> Any:
        item = kind, value
        if kind is _parser.SUBPATTERN:
            return kind, (*value[:-1], self._opened(value[-1]))
        if kind is _parser.ATOMIC_GROUP:
            return kind, self._opened(value)
        if kind is _parser.BRANCH:
            return kind, (None, list(map(self._opened, value[1])))
        if kind is _parser.GROUPREF_EXISTS:
            return kind, (value[0], self._opened(value[1]), value[2] and self._opened(value[2]))
        if kind in _REPEATS:
            least, most, body = value
            if len(body) == 1 and body[0][0] in _CHARACTERS:  # `re` runs these far faster.
                return self._either([item], [(_parser.POSSESSIVE_REPEAT, (0, least, body)), _END])
            return kind, (least, most, self._opened(body))
        if kind is _parser.GROUPREF:
            return self._either([item], self._end_within(self._state.groupwidths[value][1]))
        if kind in (_parser.ASSERT, _parser.ASSERT_NOT):
            return self._either(self._end_seen_by(*value), [item])
        if item == (_parser.AT, _parser.AT_END):  # `$` also matches before a last newline.
            self._looks_ahead += 1
            return self._either([(_parser.LITERAL, ord("\n")), _END], [item])
        return self._either([item], [_END])

    def _end_seen_by(self, direction: int, body: Any) -> list[Any]:
        """Return what matches up to the end of the text, if a lookaround would look there."""
        before, opened = self._looks_ahead, self._opened(body)
        if direction > 0:
            self._looks_ahead += 1
            return [(_parser.ATOMIC_GROUP, opened), _END]
        self.behind += body.getwidth()[1]
        return self._end_within(_parser.MAXREPEAT) if self._looks_ahead > before else [_END]

    def _end_within(self, length: int) -> list[Any]:
        return [(_parser.POSSESSIVE_REPEAT, (0, min(length, _parser.MAXREPEAT), _ANYTHING)), _END]

    def _either(self, *choices: list[Any]) -> Any:
        return _parser.BRANCH, (None, [self._sequence(*choice) for choice in choices])

    def _sequence(self, *items: Any) -> Any:
        return _parser.SubPattern(self._state, list(items))
