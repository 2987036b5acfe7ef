"""Resolves one question: routes each name to a forwarder or to recursion, and follows aliases."""
