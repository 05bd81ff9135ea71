"""Work across runs: diffs, regressions, notifications and queries."""
