#!/usr/bin/env python3
"""Decode operator shapes into sizes such as M, K and N."""

from ascend_assets.cli.scripts.extract_shapes import main

if __name__ == "__main__":
    main()
