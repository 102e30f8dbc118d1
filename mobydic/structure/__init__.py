"""The search for a structure: which terms, which knots and how smooth, from the data alone."""
