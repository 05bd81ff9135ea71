"""Kernel evidence, once or under a watched root."""
