#!/usr/bin/env python3
"""Rank operators, pivot them by shape and decode the shapes."""

from ascend_assets.cli.scripts.stages import combine

if __name__ == "__main__":
    combine()
