"""Episodes in other programs' formats: Minari and D4RL."""
