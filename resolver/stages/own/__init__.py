"""Names that are answered here: hosts files, zones, special-use names and discovery."""
