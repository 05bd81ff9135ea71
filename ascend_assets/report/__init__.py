"""Tables turned into CSV, HTML, workbooks and terminal text."""
