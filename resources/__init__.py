"""Packaged data, installed as `ascend_assets._resources`."""
