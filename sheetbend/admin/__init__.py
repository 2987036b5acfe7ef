"""What an operator sees and controls: the control socket, the metrics and the token."""
