"""What the server tells of its work: metrics, logs, dnstap and the rows of the history."""
