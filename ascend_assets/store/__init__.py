"""The results that outlive their captures."""
