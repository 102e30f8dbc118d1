"""The sources of rows besides arrays in memory, each a small class in a file of its own."""
