"""Random damage to the shape of JSON."""

import copy
import json

from tests.bedrock import wire

ODD_VALUES = [None, True, 0, 7, -1, 1.5, "", "text", [], [1], [{}], [[]], {}, {"a": 1}, {"type": 1}]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key])


def misshapen(value, random, keys=()):
    """A copy with one value replaced or removed, or with one of `keys` added."""
    value = copy.deepcopy(value)
    holder, key = random.choice(list(_places(value)))
    if keys and isinstance(holder, dict) and random.random() < 0.4:
        key = random.choice(keys)
    elif random.random() < 0.15:
        del holder[key]
        return value
    holder[key] = copy.deepcopy(random.choice(ODD_VALUES))
    return value


def with_payloads(frames, edit):
    """Frames, after `edit` has had the list of their JSON payloads."""
    if frames[0].startswith(b"\0"):
        names, payloads = zip(*wire.read_by_botocore(b"".join(frames)), strict=True)
        return list(map(wire.frame_of, names, edit(list(payloads))))
    parts = [frame.partition(b"data: ") for frame in frames]
    payloads = edit([json.loads(data) if data[:1] == b"{" else None for _, _, data in parts])
    return [
        frame if payload is None else head + b"data: " + json.dumps(payload).encode() + b"\n\n"
        for frame, (head, _, _), payload in zip(frames, parts, payloads, strict=True)
    ]


def with_one_misshapen(frames, random, keys=()):
    def edit(payloads):
        position = random.choice([n for n, payload in enumerate(payloads) if payload])
        payloads[position] = misshapen(payloads[position], random, keys)
        return payloads

    return with_payloads(frames, edit)
