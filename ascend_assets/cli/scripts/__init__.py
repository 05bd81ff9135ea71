"""The four original scripts, with their flags, files and exit codes."""
