#!/usr/bin/env python3
"""Pivot the top operators by shape, with their pipe ratios."""

from ascend_assets.cli.scripts.stages import pivot

if __name__ == "__main__":
    pivot()
