"""What only the original scripts write."""
