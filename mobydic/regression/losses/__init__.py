"""The losses that withstand outliers."""
