"""Control: virtual sensors, and MPC laws as tables."""
