"""The parts of `sheetbend query`."""
