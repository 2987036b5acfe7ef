"""The log, the query log and dnstap."""
