"""The jobs of the four original scripts."""
