"""Past queries, in SQLite.

Each worker's `Recorder` sends batches to the control plane's `HistoryWriter`, which names the clients and writes
to the `HistoryStore` in a thread. `search` reads the file, in any process.
"""
