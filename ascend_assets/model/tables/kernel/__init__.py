"""The tables of kernel evidence."""
