"""What only the original scripts read."""
