"""A whole network on one machine, from a sample table."""
