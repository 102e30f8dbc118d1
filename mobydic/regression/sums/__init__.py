"""The sums that stand in for the rows: normal equations, probes and residuals."""
