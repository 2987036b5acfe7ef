"""python -m tests.simulation explore | replay SCHEDULE"""

import argparse
import gc
import os
import secrets
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from tests.simulation import broken
from tests.simulation.schedule import Schedule
from tests.simulation.search import search
from tests.simulation.strategies import schedules
from tests.simulation.world import BrokenPromise, simulate

ROUND = 1000
"""Schedules for one seed. Hypothesis remembers all that it has tried, and slows down as that grows."""


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation")
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("explore", help="search many schedules")
    command.add_argument("--schedules", type=int, default=100_000)
    command.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="default: a new one")
    command.add_argument("--jobs", type=int, default=os.cpu_count())
    command.set_defaults(run=explore)
    command = commands.add_parser("replay", help="run one schedule, and print its timeline")
    command.add_argument("schedule", type=Schedule.model_validate_json)
    command.add_argument("--broken", choices=broken.VARIANTS, help="with this deliberately broken variant")
    command.set_defaults(run=replay)
    args = parser.parse_args()
    return args.run(args)


def explore(args):
    print(f"{args.schedules} schedules from seed {args.seed}", flush=True)
    budgets = [min(ROUND, args.schedules - done) for done in range(0, args.schedules, ROUND)]
    total, failures = Counter(), 0
    with ProcessPoolExecutor(args.jobs) as pool:
        for met, failure in pool.map(_round, budgets, range(args.seed, args.seed + len(budgets))):
            total += met
            failures += bool(failure)
            print(failure or f"{total['schedules']} passed", flush=True)
    for what, count in sorted(total.items()):
        print(f"{count:9}  {what}")
    print(f"{failures} of {len(budgets)} rounds failed")
    return bool(failures)


def _round(budget, seed):
    gc.set_threshold(50_000)  # a run is all short-lived cycles
    try:
        return search(schedules(), budget, seed), None
    except BrokenPromise as failure:
        return Counter(), f"\n{failure}\n"


def replay(args):
    try:
        with broken.in_force(args.broken) if args.broken else nullcontext():
            world = simulate(args.schedule, args.broken)
    except BrokenPromise as failure:
        print(failure)
        return 1
    print(*world.timeline(), "The promise held.", sep="\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
