"""`make soak`: the long soak, or the named overload scenarios."""

import argparse
import math
import os
import sys

from tests.soak import overload, soak
from tests.support.link import has_own_namespace, in_own_namespace

parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
parser.add_argument("scenarios", nargs="*", metavar="NAME", help=f"overload (all), {', '.join(overload.SCENARIOS)}")
parser.add_argument("--seconds", type=float, help="default: 600 for the long soak, and 5 for a scenario")
parser.add_argument("--cores", type=float, default=math.inf, help="slow the long soak to this load, such as 0.25")
parser.add_argument("--alone", action="store_true", help="run the scenarios without Unbound")
arguments = parser.parse_args()
names = list(overload.SCENARIOS) if arguments.scenarios == ["overload"] else arguments.scenarios
if unknown := [name for name in names if name not in overload.SCENARIOS]:
    parser.error(f"no scenario is called {unknown[0]}; --help lists them")
if names:
    sys.exit(not overload.report(names, arguments.seconds or 5, arguments.alone))
if not has_own_namespace():
    command = in_own_namespace(*sys.orig_argv)
    os.execv(command[0], command)
sys.exit(not soak.report(max(10, arguments.seconds or 600), arguments.cores))
