"""The rows of a fit, in every form in which they come, and the sums that stand for them."""
