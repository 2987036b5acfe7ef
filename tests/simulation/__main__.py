"""python -m tests.simulation explore | replay SCHEDULE"""

import argparse
import gc
import os
import secrets
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from itertools import count

from sheetbend.compiled import COMPILED, FORM
from tests.simulation import broken
from tests.simulation.choices import schedules
from tests.simulation.excuses import Excuse, Expected
from tests.simulation.schedule import Schedule
from tests.simulation.search import hold_to_caps, search
from tests.simulation.world import BrokenPromise, simulate

ROUND = 1000
"""Schedules for one seed."""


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
    print(f"{args.schedules} schedules from seed {args.seed}, {FORM}", flush=True)
    budgets = [min(ROUND, args.schedules - done) for done in range(0, args.schedules, ROUND)]
    total, failures, seeds = Counter(), 0, count(args.seed)
    # The pool's processes run no exit handlers, so their files go into a folder of ours.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(args.jobs, None, _begin, [folder]) as pool:
        for met, failure in pool.map(_round, budgets, seeds):
            total += met
            failures += bool(failure)
            print(failure or f"{total['schedules']} passed", flush=True)

        def search_on():
            print("An excuse is over its cap, so the search goes on.", flush=True)
            return pool.submit(_search, budgets[0], next(seeds)).result()

        total = total if failures else hold_to_caps(total, search_on)
    _print_figures(total)
    print(f"{failures} of {len(budgets)} rounds failed")
    return bool(failures)


def _print_figures(total):
    for what in sorted(what for what in total if isinstance(what, str)):
        print(f"{total[what]:9}  {what}")
    for cause in *Expected, *Excuse:
        kind = f"excused, cap {cause.cap}%" if isinstance(cause, Excuse) else "expected"
        print(f"{total[cause]:9}  {total[cause] / (total['queries'] or 1):.3%} {kind}: {cause.cause}")


def _begin(folder):
    tempfile.tempdir = folder
    gc.set_threshold(20_000, 20, 100)  # a run is all short-lived cycles, and the rest is cached for good


def _search(budget, seed):
    return search(schedules(), budget, seed)


def _round(budget, seed):
    try:
        return _search(budget, seed), None
    except BrokenPromise as failure:
        return Counter(), f"\n{failure}\n"


def replay(args):
    if args.broken and FORM == COMPILED:  # a compiled class cannot be patched
        os.execve(sys.executable, sys.orig_argv, os.environ | {"SHEETBEND_PLAIN": "1"})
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
