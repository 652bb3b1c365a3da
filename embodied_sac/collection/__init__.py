"""Stepping environments with a policy, for training data and for evaluation."""
