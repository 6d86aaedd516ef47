"""Closed answers: a value that fits a schema, or one of a few labels."""
