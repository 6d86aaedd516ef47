"""The built-in stages. They know no wire format and no vendor; profiles tell them what to do."""
