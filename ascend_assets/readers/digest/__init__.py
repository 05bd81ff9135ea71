"""One streaming pass over a capture, into its digest. No Python loop visits kernel rows."""
