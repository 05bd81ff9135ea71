"""Comparing runs: differences, regressions and repeat stragglers."""
