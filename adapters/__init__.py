"""Wire formats, the profile catalogue, HTTP and credentials."""
