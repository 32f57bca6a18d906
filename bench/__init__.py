"""Benchmarks beside peers: `bench.micro` times the search, and `bench.models` real models."""
