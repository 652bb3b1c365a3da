"""The typed config. Types and checks are here; each default is in `conf/`."""
