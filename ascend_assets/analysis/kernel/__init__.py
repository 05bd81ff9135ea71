"""Analyses of kernel evidence."""
