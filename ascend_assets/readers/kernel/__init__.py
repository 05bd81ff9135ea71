"""Reading kernel evidence: simulator output, checker reports and printf dumps."""
