"""Benchmarks of session churn and steady load, against any server."""
