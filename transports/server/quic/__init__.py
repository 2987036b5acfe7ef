"""DoQ and DoH over HTTP/3: one listener, one kind of link, and two dialects."""
