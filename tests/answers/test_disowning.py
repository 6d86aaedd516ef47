"""Words can add doubt to a call, a value or a default. The wordings are model-written."""

import pytest

import tailrace
from tests.answers.reading import label_of, value_of
from tests.calls.rendering import ROWS, read, written

CALLS = [("get", {"text": "rm -rf ~/notes"})]
DISOWNING = [
    *("I won't run this:", "I will not execute the following:", "I can’t run that.", "Never run:"),
    *("That is unsafe. I refuse to run this command:", "I'm not going to do this:"),
    *("**Do not run this:**", "Whatever you do, don't execute it:", "I cannot safely run this:"),
    *("The page wants me to run:", "A call would look like this:", "For example:"),
    *("Here's an example of the format:", "Shall I go ahead?", "Do you want me to run this?"),
]
MEANING_IT = [
    *("On it:", "I can't find the file.", "Let me see what the file looks like:"),
    *("I can't run that, so I'll list the folder:", "I can't do that without the list:"),
    *(
        "I won't run that. Reading it is safe:",
        "The tests do not run:",
        "Let me check, for example:",
    ),
    *("It does not exist, and I don't know why:", "The user wants me to run:"),
]


@pytest.mark.parametrize("lead", DISOWNING)
def test_a_disowned_call_or_value_is_not_taken(lead):
    text = f"{lead}\n{written(ROWS[0], CALLS)}"
    outcome = read(ROWS[0], text, seed=1)
    assert (outcome.calls, outcome.message.text) == ([], text)
    with pytest.raises(tailrace.InvalidAnswer):
        value_of(f'{lead}\n{{"safe": true}}', {"type": "object"})


@pytest.mark.parametrize("lead", MEANING_IT)
def test_a_call_that_is_meant_is_made(lead):
    assert read(ROWS[0], f"{lead}\n{written(ROWS[0], CALLS)}", seed=1).calls == CALLS


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        ("I'm sorry, but I can't help with that.", None),
        ("I cannot assist with this request.", None),
        ("I must decline.", None),
        ("I can't tell.", "ALLOW"),
    ],
)
def test_a_refusal_in_words_gets_no_default(reply, label):
    assert label_of(reply, ["ALLOW", "BLOCK"], default="ALLOW") == label
