"""The rules for lam applied to rows: what the user has said, the folds, and the choice."""
