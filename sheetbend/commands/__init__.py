"""The command line. The command `x` is a function `run_x`, which adds its arguments, reads them and does the work."""
