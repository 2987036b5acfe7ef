"""`sheetbend demo`: one session, served without the boundary and with it."""
