"""Reading a capture's tables, as exported or as saved again by a spreadsheet."""
