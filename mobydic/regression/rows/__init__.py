"""The rows of a fit: the forms in which they come, and a source for each place they are kept."""
