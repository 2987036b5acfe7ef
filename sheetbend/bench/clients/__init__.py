"""Sessions whose every byte and ending the benchmark controls. They never retry: a lost answer must show."""
