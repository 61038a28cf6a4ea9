"""The agent's wiring, its pass, and the schedule on which passes run."""
