"""The settings store at work: the calls that change it, and what the console and the commands are shown of it."""
