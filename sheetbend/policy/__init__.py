"""Lists, own names and clients, from their file formats to the `Policy` that the resolver applies."""
