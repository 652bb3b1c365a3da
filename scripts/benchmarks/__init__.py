"""Benchmarks. Each module has `add_arguments(parser)` and `run(arguments)`, and prints a Markdown table."""
