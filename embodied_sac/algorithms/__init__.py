"""Learners and their losses. No env, file or logger is known here."""
