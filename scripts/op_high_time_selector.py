#!/usr/bin/env python3
"""Rank the operator types that take the most time."""

from ascend_assets.cli.scripts.stages import selector

if __name__ == "__main__":
    selector()
