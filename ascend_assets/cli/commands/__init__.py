"""One module per command; each has a function named `command`."""
