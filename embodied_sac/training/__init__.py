"""Building a run from its config, the loop of rounds, and what a run keeps in its folder."""
