"""The client side of every transport: each is a boundary.exchange.Exchange."""
