"""One event loop that serves: its listeners, gate, core and caches. It knows no process, signal or terminal."""
