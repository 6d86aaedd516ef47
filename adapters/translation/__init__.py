"""Serves a client that speaks one protocol from an upstream that speaks another. No I/O."""
