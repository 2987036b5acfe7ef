"""One resolver on one event loop: `Server`, its sockets and listeners, and the control plane that reloads it."""
