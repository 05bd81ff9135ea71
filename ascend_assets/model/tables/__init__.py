"""Every table that we write, declared once."""
