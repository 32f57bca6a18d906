"""Time the public functions beside their peers in one run, and print the ratios."""

import argparse
from pathlib import Path

import sbs_fast as sbs

from . import chart, constraints, flat, learning, parallel, scaling, searches, steps, uses
from .timing import Row

GROUPS = {
    "steps": steps.against_numpy,
    "variants": steps.variants,
    "beam": steps.beam_against_torch,
    "searches": searches.against_numpy,
    "short-beam": searches.beam_against_numpy,
    "short-truncation": searches.truncated_against_numpy,
    "flat": flat.against_numpy_and_torch,
    "gumbel": flat.distribution,
    "constraints": constraints.in_a_step,
    "exclusions": constraints.exclusions,
    "adaptive": learning.adaptive_rounds,
    "estimates": learning.estimates,
    "randomizer": learning.randomizer,
    "saving": learning.saving,
    "uses": uses.against_peers,
    "threads": parallel.two_against_one,
    "scaling": scaling.tenfold,
    "memory": scaling.memory,
    "soak": scaling.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.micro", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--chart", type=Path, help="draw the groups steps and searches here")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"unknown groups: {', '.join(sorted(unknown))}")

    print(f"instruction set: {sbs.instruction_set()}")
    rows: list[Row] = []
    for name in arguments.groups or GROUPS:
        print(f"\n{name}")
        for row in GROUPS[name]():
            print(f"  {row}", flush=True)
            rows.append(row)
    if arguments.chart:
        chart.draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
