"""From a question to a result: routing by zone, scrubbing replies, and following chains across zones."""
