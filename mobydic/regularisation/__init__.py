"""General regularised problems. `inverse` holds `tikhonov`, `lasso` and `elastic_net`."""
