"""`make compare`: sheetbend beside Unbound, Knot Resolver and dnsdist. docs/benchmarks.md has the method."""
