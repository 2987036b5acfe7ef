"""`sheetbend doctor`: tries what a configuration needs of this machine and its network."""
