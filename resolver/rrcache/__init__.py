"""What resolutions remember below the cache of answers (RRsets, delegations, proofs), and their budget."""
