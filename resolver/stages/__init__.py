"""The stages of the query path. `resolver.path` puts them in order."""
