"""What all routes share: access, reading requests, writing answers and errors, OpenAPI."""
