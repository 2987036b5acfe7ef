"""What is answered or filtered here, around the cache. `policy.py` has the order of the stages."""
