"""`tailrace serve`: the pipeline as an HTTP server, for agents in any language."""
