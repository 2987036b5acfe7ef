"""What an operator sees and controls: the control socket, metrics and the status page."""
