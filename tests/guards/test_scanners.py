"""The scanners give what `re` gives on the whole text, however it is cut."""

import json
import random
import re

import pytest

from tailrace.stages.reply.redaction.masker import Masker
from tailrace.stages.reply.redaction.scanners import JsonTextScanner, Search, TextScanner
from tests.helpers import cut

ATOMS = [*"aab .", r"\w", r"\s", "[^a]", r"\n", "B"]
MARKS = ["^", "$", r"\b", r"\B", r"\A", r"\Z", "(?<=a)", "(?<!ab)", r"(?<=\ba)", "(?<=a(?=bb))"]
COUNTS = ["", "", "", "*", "+", "?", "{2}", "{2,}", "{1,3}", "*?", "+?", "{2,3}?", "++"]


def random_pattern(pick, depth=2):
    def item():
        kind = pick(range(10))
        if kind < 6 or not depth:
            return pick(ATOMS) + pick(COUNTS)
        if kind < 8:
            return pick(MARKS)
        inner = "|".join(random_pattern(pick, depth - 1) for _ in range(pick([1, 2])))
        group = pick(["(?:", "(?:", "(?i:", "(?=", "(?!", "(?>"])
        return f"{group}{inner})" + (pick(["", "?", "{1,2}", "{2}?"]) if ":" in group else "")

    body = "".join(item() for _ in range(pick([1, 2, 3])))
    if depth < 2:
        return body
    shape = pick(["%s"] * 5 + [r"(\w\w?)%s\1", "(a)?%s(?(1)b|a )"])
    return pick(["", "", "(?m)", "(?s)"]) + shape % body


def reference(patterns, text):
    spans = sorted(m.span() for p in patterns for m in re.finditer(p, text) if m[0])
    out, done = "", 0
    for start, end in spans:
        out += text[done:start] + "#" if start >= done else ""
        done = max(done, end)
    return out + text[done:]


def streamed(scanner, pieces):
    """What is released, and how much was held at most."""
    out, held, most = [], "", 0
    for piece in [*pieces, None]:
        scanner.feed(piece or "", is_last=piece is None)
        held += piece or ""
        ready = scanner.settled - scanner.taken
        out.append(scanner.take(held[:ready]))
        held = held[ready:]
        most = max(most, len(held))
    assert not held
    return "".join(out), most


@pytest.mark.parametrize("seed", range(4))
def test_any_patterns_are_masked_as_on_the_whole_text(seed):
    generator = random.Random(seed)
    for _ in range(150):
        patterns = [random_pattern(generator.choice) for _ in range(generator.choice([1, 1, 2]))]
        search = Search.of(patterns, "#", 100)
        for _ in range(4):
            text = "".join(generator.choices("aaabb \n", k=generator.randint(0, 14)))
            expected = reference(patterns, text)
            assert Masker(search).plain(text) == expected
            for pieces in ([text], text, cut(text, seed, 4)):
                assert streamed(TextScanner(search), pieces)[0] == expected, (patterns, text)
            short = search._replace(max_length=3)
            assert streamed(TextScanner(short), text)[0] == TextScanner(short).whole(text)


def random_value(generator, depth=2):
    kind = generator.randrange(6 if depth else 4)
    if kind < 3:
        return "".join(generator.choices('aab "\\\n/é😀un', k=generator.randint(0, 8)))
    if kind == 3:
        return generator.choice([True, None, 12, 4124, -1.25])
    items = [random_value(generator, depth - 1) for _ in range(generator.randint(0, 3))]
    return items if kind == 4 else {f"k{n}": item for n, item in enumerate(items)}


@pytest.mark.parametrize("pattern", ["ab", r"\bb\S*", "^a.*$", 'é😀|"\\\\', "n|u|12", r"\n", "1$"])
def test_json_is_masked_as_its_values_read_and_stays_json(pattern):
    generator, search = random.Random(pattern), Search.of([pattern], '<"\\>', 100)
    for seed in range(60):
        value = {"x": random_value(generator), "y": random_value(generator)}
        text = json.dumps(value, ensure_ascii=seed % 2, indent=seed % 3 or None)
        text = text.replace("a", "\\u0061", seed % 4)
        masked = JsonTextScanner(search).whole(text)
        assert json.loads(masked) == (expected := Masker(search).value(value))
        assert (masked == text) == (expected is value)
        broken = "".join(c for c in text if generator.random() > 0.1)
        for given in (text, broken):
            for pieces in (given, cut(given, seed, 7)):
                result = streamed(JsonTextScanner(search), pieces)[0]
                assert result == JsonTextScanner(search).whole(given), given


@pytest.mark.parametrize(
    "text", ["{'a': 'key: 1'}", "the key: 1", '{"a": 1} key: 1', '{"a": "key: 1', '"key: 1"']
)
def test_text_that_is_not_json_is_masked_as_it_stands(text):
    scanner = JsonTextScanner(Search.of([r"key: \d"], "#", 100))
    assert streamed(scanner, text)[0] == text.replace("key: 1", "#")


def test_only_what_could_become_a_match_is_held():
    search = Search.of([r"sk-\w{8}", r"<key>.*?</key>"], "#", 4096)
    text = "Ask for a task. <key>1</key> and then sk-12345678 and more. " * 3
    assert streamed(TextScanner(search), text)[1] == len("<key>1</key>")


def test_a_match_that_runs_past_the_bound_is_masked_to_its_end():
    search, text = Search.of([r"sk-\w+"], "#", 16), f"a sk-{'x' * 5000} b"
    assert streamed(TextScanner(search), cut(text, 0, 9))[0] == "a # b"


def test_text_that_is_no_match_by_the_bound_is_let_go():
    search, text = Search.of([r"<[^>]*>"], "#", 16), f"<{'x' * 500} <a>"
    scanner = TextScanner(search)
    assert streamed(scanner, text) == (text.replace("<a>", "#"), 16)
    assert scanner.gave_up
