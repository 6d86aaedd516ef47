"""Amazon Bedrock: Converse, and the envelope in which it streams Anthropic Messages."""
