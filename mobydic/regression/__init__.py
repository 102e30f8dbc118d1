"""From rows of data to a fitted PWAS function."""
