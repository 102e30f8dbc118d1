"""The general problem |A x - b|^2 + lam |L (x - x0)|^2, given its sums, and the choice of lam."""
