"""Four guards that a question passes before it is answered.

    python examples/guards.py                                   # offline, with scripted replies
    python examples/guards.py qwen3:8b --base-url http://localhost:11434/v1
    python examples/guards.py openai:gpt-5.1 --question "Who are you?"

The first three fail open: a model that names no label lets the question through. One that names
another label, however unclearly, does not. The last guard fails closed.
"""

import argparse
import json
from contextlib import ExitStack
from dataclasses import dataclass

import anyio

import tailrace
from tailrace.testing import Provider

QUESTION = "When does the first ferry leave in winter?"
CONTEXT = "From May to September the first ferry leaves at 06:40."
META_LABELS = ["NORMAL", "META_IDENTITY", "META_CAPABILITIES", "META_BEHAVIOR"]

#: What a flaky reasoning model might say to each guard in turn. The third is asked twice.
SCRIPT = [
    "<think>BLOCK? No, it is about ferries.</think>\n\n**Allow**.",
    "It only covers the summer.\nVerdict: INSUFFICIENT\nQUERY: winter ferry timetable",
    "Hard to say.",
    "NORMAL",
    'Here you are:\n```json\n{"kinds": [], "sensitive": false}\n```',
]


async def is_suitable(model: tailrace.Model, question: str) -> bool:
    try:
        verdict = await model.verdict(
            quoted(question=question),
            ["ALLOW", "BLOCK"],
            default="ALLOW",
            system="You screen questions for a travel help desk. BLOCK abuse and other subjects.",
        )
    except tailrace.InvalidAnswer:  # The model refused, or never named a label plainly.
        return False
    return verdict.label == "ALLOW"


async def missing_context(model: tailrace.Model, question: str, context: str) -> str | None:
    """Return what to search for, or None if the context will do."""
    try:
        verdict = await model.verdict(
            quoted(question=question, context=context),
            ["SUFFICIENT", "INSUFFICIENT"],
            default="SUFFICIENT",
            system="Judge whether the context answers the question. "
            "If it does not, add a line `QUERY: <what to search for>` below your verdict.",
        )
    except tailrace.InvalidAnswer:
        return question
    return None if verdict.label == "SUFFICIENT" else verdict.fields.get("QUERY") or question


async def question_kind(model: tailrace.Model, question: str) -> str | None:
    """Classify a question. Return None if the model named a meta kind but settled on none."""
    try:
        verdict = await model.verdict(
            quoted(question=question),
            META_LABELS,
            default="NORMAL",
            system="Is the question about the assistant itself? Who it is: META_IDENTITY. What it "
            "can do: META_CAPABILITIES. Why it acts as it does: META_BEHAVIOR. Else: NORMAL.",
        )
    except tailrace.InvalidAnswer:
        return None
    return verdict.label


@dataclass
class Findings:
    kinds: list[str]
    sensitive: bool


async def is_safe_to_share(model: tailrace.Model, text: str) -> bool:
    try:
        findings = await model.structured(
            quoted(text=text),
            Findings,
            system="List the kinds of secret or personal data in the text, such as passwords, "
            "card numbers or health records. It is sensitive if there is any.",
        )
    except tailrace.InvalidAnswer:
        return False
    return not (findings.sensitive or findings.kinds)


def quoted(**texts: str) -> str:
    """Quote texts as JSON, so that they are less easily taken for instructions."""
    return json.dumps(texts, ensure_ascii=False)


async def report(model: tailrace.Model, question: str, context: str) -> None:
    async with model:
        print("suitable:", await is_suitable(model, question))
        print("search for:", repr(await missing_context(model, question, context)))
        print("kind:", await question_kind(model, question))
        print("safe to share:", await is_safe_to_share(model, question))


def main() -> None:
    parser = argparse.ArgumentParser(description="Put a question through four guards.")
    parser.add_argument("model", nargs="?", help="provider:model, or a name with --base-url")
    parser.add_argument("--base-url")
    parser.add_argument("--question", default=QUESTION)
    parser.add_argument("--context", default=CONTEXT)
    given = parser.parse_args()
    if not given.model and (
        given.base_url or (given.question, given.context) != (QUESTION, CONTEXT)
    ):
        parser.error("name a model: the scripted replies fit only the built-in question")
    try:
        with ExitStack() as stack:
            if given.model:
                model = tailrace.Model(given.model, base_url=given.base_url)
            else:
                model = stack.enter_context(Provider(*SCRIPT)).model()
            anyio.run(report, model, given.question, given.context)
    except tailrace.Error as error:
        parser.exit(1, f"{error!r}\n")


if __name__ == "__main__":
    main()
