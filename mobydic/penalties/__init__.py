"""What counts as roughness: its squares, its absolute values, and both on coarser grids."""
