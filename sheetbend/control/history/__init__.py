"""Past queries, in SQLite.

Each worker's `Recorder` sends batches to the control plane's `Writer`, which names the clients and writes to the
`Store` in a thread. `search` reads the file, in any process.
"""
