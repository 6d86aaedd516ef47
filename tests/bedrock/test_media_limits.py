"""What goes when Bedrock refuses too many or too large images and documents."""

import base64

import pytest

import tailrace
from tailrace import File, Image, Message
from tests.bedrock.wire import CLAUDE, refusal

DOCUMENTS = "You can't include more than 2 documents in a request. Reduce the number of documents."
IMAGES = "The model returned the following errors: messages: too many images: image_count > 2"
BOTH = "The model returned the following errors: too many images and documents: 2 + 2 > 2"


def encoded(start, number, size):
    return base64.b64encode(start + bytes([number]) * size).decode()


def pdf(number, size=30):
    return File(encoded(b"%PDF-", number, size), "application/pdf", name=f"d{number}")


def png(number, size=30):
    return Image(encoded(b"\x89PNG\r\n\x1a\n", number, size), "image/png")


def history(*turns):
    pairs = ((Message.user("Look.", *media), Message.assistant("Seen.")) for media in turns)
    return [message for pair in pairs for message in pair][:-1]


def model_of(provider, drops=True):
    return provider.sync_model(CLAUDE, "bedrock", stages=[tailrace.Sanitizer(drop_refused=drops)])


def sent(provider, media):
    return [item.data.encode() in provider.requests[-1].content for item in media]


@pytest.mark.parametrize(
    ("said", "media", "kept"),
    [
        (DOCUMENTS, [png(0), pdf(1), pdf(2), pdf(3)], [True, False, True, True]),
        (IMAGES, [png(0), png(1), png(2), png(3)], [False, False, True, True]),
        (IMAGES, [png(0), png(1), png(0)], [True, False, True]),
        (BOTH, [pdf(0), png(1), pdf(2), png(3)], [False, False, True, True]),
    ],
)
def test_the_oldest_make_room_in_that_request_alone(serve, said, media, kept):
    provider = serve(refusal(said), "Fine.")
    with model_of(provider) as model:
        model.complete(history(*([item] for item in media)))
        assert sent(provider, media) == kept
        model.complete(history(media[:2]))
        assert sent(provider, media[:2]) == [True, True]


@pytest.mark.parametrize(
    ("said", "turns", "drops"),
    [
        (DOCUMENTS, [[pdf(0)], [pdf(1)], [pdf(2)]], False),
        (DOCUMENTS, [[pdf(0)], [pdf(1), pdf(2), pdf(3)]], True),
        ("At most 2 images per message", [[png(0)], [png(1), png(2), png(3)], [png(4)]], True),
    ],
    ids=["no word", "not yet answered", "another limit"],
)
def test_otherwise_the_refusal_is_raised(serve, said, turns, drops):
    provider = serve(refusal(said), "Fine.")
    with model_of(provider, drops) as model, pytest.raises(tailrace.ProviderError):
        (stream := model.stream(history(*turns))).collect()
    assert [notice.kind for notice in stream.notices] == ["media_refused"]


@pytest.mark.parametrize(("times", "kept"), [(1, [True, True, False]), (2, [True, False, False])])
def test_a_size_is_of_the_bytes_unless_the_refusal_comes_again(serve, times, kept):
    media = [pdf(0), pdf(1, 3500), pdf(2, 5000)]
    refused = refusal("The maximum document size is 4 KB. Reduce the size of your document.")
    provider = serve(*[refused] * times, "Fine.")
    with model_of(provider) as model:
        model.complete(history(media))
    assert sent(provider, media) == kept
