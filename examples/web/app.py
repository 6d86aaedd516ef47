"""Streams a turn to a browser page. Needs `pip install fastapi uvicorn`.

    python examples/web/app.py [MODEL]

With no model, a scripted one answers. Whoever reaches the page spends your key, so it listens on
loopback only.
"""

import sys
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import BaseModel

import tailrace
from tailrace.testing import Answer, Provider, Raw


class Question(BaseModel):
    prompt: str


def create_app(model):
    @asynccontextmanager
    async def lifespan(_):
        async with model:
            yield

    app = FastAPI(lifespan=lifespan)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.get("/")
    def page():
        return FileResponse(Path(__file__).with_name("index.html"))

    # While the model is silent, EventSourceResponse sends heartbeats, so that no proxy hangs up.
    # When the browser leaves, it cancels this generator, and `async with` stops the provider.
    @app.post("/turn", response_class=EventSourceResponse)
    async def turn(question: Question):
        try:
            async with model.stream(question.prompt) as stream:
                async for event in stream:
                    yield ServerSentEvent(raw_data=tailrace.dump_event(event))
        except tailrace.Error as error:
            # The status has been sent already. A provider's own words are not for the visitor.
            yield {"type": "Error", "kind": type(error).__name__}

    return app


def scripted(_):
    thought = tailrace.Thinking("They want a greeting.")
    frames = Answer(thought, "Hello! This <b>markup</b> stays text.\n" * 8).frames("chat")
    return Raw(step for frame in frames for step in (frame, 0.03))


if __name__ == "__main__":
    if sys.argv[1:]:
        uvicorn.run(create_app(tailrace.Model(sys.argv[1])))
    else:
        with Provider(scripted) as provider:
            uvicorn.run(create_app(provider.model()))
