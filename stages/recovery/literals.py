"""The two argument syntaxes that are neither JSON nor XML: Python's and Gemma's."""

import ast
import re
import warnings
from typing import Any

from tailrace.pipeline.jsontext import dumps, loads
from tailrace.pipeline.messages import Json
from tailrace.stages.recovery.cursor import Cursor, Mismatch, Unfinished

_PYTHON_TOKEN = re.compile(r"""\\.|'''|\"\"\"|['"\[\]]""", re.DOTALL)
_JSON_WORDS = {"true": True, "false": False, "null": None}
_GEMMA_QUOTE = '<|"|>'
_GEMMA_KEY = re.compile(r"[^:{}\[\],<]{0,200}")
_GEMMA_SCALAR = re.compile(r"[\w.+-]{0,400}")


def python_calls(cursor: Cursor) -> list[tuple[str, Json]]:
    """`[f(a=1), g()]`. It is parsed, never evaluated."""
    cursor.expect("[")
    start = cursor.position - 1
    cursor.name()
    cursor.expect("(")
    cursor.position = _closing_bracket(cursor.text, start)
    try:
        with warnings.catch_warnings(action="ignore"):  # Unknown escapes would be warned of.
            tree = ast.parse(cursor.text[start : cursor.position], mode="eval").body
        return [_python_call(node, cursor.max_depth) for node in getattr(tree, "elts", [None])]
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        raise Mismatch from None


def _closing_bracket(text: str, start: int) -> int:
    depth, quote = 0, ""
    position = start
    while token := _PYTHON_TOKEN.search(text, position):
        position, mark = token.end(), token[0]
        if quote:
            if mark.startswith(quote):
                position, quote = token.start() + len(quote), ""
        elif mark in "[]":
            depth += 1 if mark == "[" else -1
            if not depth:
                return position
        elif mark[0] != "\\":
            quote = mark
    raise Unfinished


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _python_call(node: Any, max_depth: int) -> tuple[str, Json]:
    if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
        raise ValueError("not a call with named arguments")
    arguments = {k.arg: ast.literal_eval(_JsonWords().visit(k.value)) for k in node.keywords}
    # Unparsing gives "get - time" for a name with a hyphen.
    return ast.unparse(node.func).replace(" ", ""), loads(dumps(arguments), max_depth)


def gemma_value(cursor: Cursor, depth: int = 0) -> Any:
    """JSON with bare keys, and a special token for quotes."""
    if depth > cursor.max_depth:
        raise Mismatch
    opener = cursor.take(_GEMMA_QUOTE, "{", "[")
    if opener == _GEMMA_QUOTE:
        return cursor.until((_GEMMA_QUOTE,))
    if not opener:
        try:
            return loads(cursor.match(_GEMMA_SCALAR), finite=True)
        except ValueError:
            raise Mismatch from None
    closer = "}" if opener == "{" else "]"
    keys: list[str] = []
    values: list[Any] = []
    while not cursor.take(closer):
        if values:
            cursor.expect(",")
        if opener == "{":
            quoted = cursor.take(_GEMMA_QUOTE)
            keys.append(cursor.until((quoted,)) if quoted else cursor.match(_GEMMA_KEY).strip())
            cursor.expect(":")
        values.append(gemma_value(cursor, depth + 1))
    return dict(zip(keys, values, strict=True)) if opener == "{" else values
