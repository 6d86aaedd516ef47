"""The replies in ../shared/cases/answers.jsonl."""

import json

import pytest

import tailrace
from tailrace.testing import Answer
from tests.helpers import shared_files


@pytest.mark.parametrize("path", shared_files("cases/answers.jsonl"))
@pytest.mark.parametrize("size", [1, 3, 1000])
async def test_each_reply_gives_its_answer_or_none(path, size, serve):
    provider = serve()
    async with provider.model() as model:
        for case in map(json.loads, path.read_text().splitlines()):
            provider.replies = [Answer(case["reply"], size=size)]
            try:
                if "schema" in case:
                    answer = await model.structured("q", case["schema"])
                else:
                    answer = (await model.verdict("q", case["labels"])).label
            except tailrace.InvalidAnswer:
                answer = None
            assert answer == case.get("value", case.get("label")), case["why"]
