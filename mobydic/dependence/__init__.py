"""Which rows share their errors: copies, repeats at an operating point, neighbours in a log.

Every criterion for lambda and for the structure assumes independent errors. Rows that share theirs
confirm each other's noise, which then passes for signal. So they are counted as fewer rows.
"""
