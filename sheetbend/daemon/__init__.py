"""`sheetbend serve`: a supervisor process and its workers, with their signals and systemd."""
