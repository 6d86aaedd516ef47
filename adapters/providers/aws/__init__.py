"""Amazon Web Services: its settings, credentials and signatures, and Bedrock."""
