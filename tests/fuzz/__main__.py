"""python -m tests.fuzz [SECONDS] [TARGET ...]: fuzzes each target with atheris."""

import random
import re
import subprocess
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tailrace"]):
    from tests.fuzz.targets import TARGETS, seeds

WORK = Path("build/fuzz")
_VALUE = re.compile(rb'"(?:[^"\\]|\\.)*"|-?\d+|true|false|null|\[[^\[\]]*\]|\{[^{}]*\}')
_ODD_VALUES = [
    b"null",
    b"true",
    b"-1",
    b"1e999",
    b"7",
    b'""',
    b'"\\ud83c"',
    b"[]",
    b"[null]",
    b"{}",
    b"[{}]",
    b'["a"]',
]


def mutate(data, max_size, seed):
    """Half the time, swaps one JSON value for another, since random bytes seldom stay JSON."""
    generator, values = random.Random(seed), list(_VALUE.finditer(data))
    if not values or generator.random() < 0.5:
        return atheris.Mutate(data, max_size)
    inner = _VALUE.search(data, generator.randrange(len(data)))
    old = inner if inner and generator.random() < 0.5 else generator.choice(values)
    new = generator.choice(_ODD_VALUES) if generator.random() < 0.6 else generator.choice(values)[0]
    return (data[: old.start()] + new + data[old.end() :])[:max_size]


def fuzz(name, seconds):
    corpus = WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(seeds(name)):
        (corpus / f"seed-{number}").write_bytes(data)
    options = [
        f"-max_total_time={seconds}",
        "-max_len=6000",
        "-timeout=20",
        f"-artifact_prefix={corpus}-",
    ]
    atheris.Setup(
        [name, str(corpus), *options],
        lambda data: data and TARGETS[name](data),
        custom_mutator=mutate,
    )
    atheris.Fuzz()


seconds, *names = sys.argv[1:] or ["180"]
if len(names) == 1:
    fuzz(names[0], seconds)
else:  # The fuzzer never returns, so each target gets a process.
    command = [sys.executable, "-m", "tests.fuzz", seconds]
    sys.exit(max(subprocess.call([*command, name]) for name in names or TARGETS))
