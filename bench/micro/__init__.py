"""Benchmarks of the public functions beside their peers. Run `python -m bench.micro --help`."""
