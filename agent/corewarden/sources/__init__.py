"""One module for each source of a Reading."""
