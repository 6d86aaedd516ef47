"""What Tailrace tests itself with, for testing your own stages and agents."""

from tailrace.pipeline.grammar import GrammarError, check_grammar
from tailrace.testing.provider import Provider, Received
from tailrace.testing.scripts import Answer, Raw, events_of

__all__ = ["Answer", "GrammarError", "Provider", "Raw", "Received", "check_grammar", "events_of"]
