import argparse
from importlib import import_module

NAMES = """throughput learning trials wall_time levels ppo races placements many_envs quadruped gpu buffer
commands kills resumes"""

parser = argparse.ArgumentParser("scripts/benchmark.sh")
choices = parser.add_subparsers(required=True)
for name in NAMES.split():
    module = import_module(f"benchmarks.{name}")
    command = choices.add_parser(name, help=module.__doc__.splitlines()[0])
    module.add_arguments(command)
    command.set_defaults(run=module.run)
arguments = parser.parse_args()
arguments.run(arguments)
