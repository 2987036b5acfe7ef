"""Everything that understands DNS. Opens no socket, and nothing in it is ever cancelled."""
