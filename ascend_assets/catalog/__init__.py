"""Each output declared once: its inputs, function, table and version."""
