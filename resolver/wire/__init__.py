"""The only code that reads or writes DNS bytes."""
