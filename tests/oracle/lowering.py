"""Lower fresh random cases, and compare the files on every installed runtime with our kernels.

python -m tests.oracle.lowering [FAMILY...] [--ops A B] [--cases N] [--seed N]
"""

import argparse
import faulthandler
import sys
from collections import Counter, defaultdict

from flexdelegate import Error
from flexdelegate.lowering import registry
from tests.oracle.check import describe, run_on_kernels
from tests.oracle.draw import draw_cases, families
from tests.oracle.engine import check_interpreter
from tests.oracle.models import STYLES, CaseModel, check_lowered


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--ops", nargs="+", default=registry.names())
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--interpreter", action="store_true", help="check flexdelegate.Interpreter, not files")
    parser.add_argument("--reasons", action="store_true", help="show why each op was declined")
    parser.add_argument("--trace", action="store_true", help="print each case first, to find one that aborts")
    args = parser.parse_args()
    faulthandler.enable()

    counts, reasons = defaultdict(Counter), defaultdict(Counter)
    for family in args.families or families():
        for case in draw_cases(family, range(args.seed, args.seed + args.cases), args.ops):
            try:
                case.want = run_on_kernels(case)
            except Error:
                continue
            for style in STYLES if CaseModel.can_hold(case) else ():
                if args.trace:
                    print(style, describe(case), flush=True)
                outcome, why = (check_interpreter if args.interpreter else check_lowered)(case, case.want, style)
                counts[case.op][outcome] += 1
                if outcome == "declined":
                    reasons[case.op][why] += 1
                elif outcome == "wrong" and counts[case.op][outcome] <= 2:
                    print(f"WRONG {case.op} ({style}): {why}\n    {describe(case)[:500]}", flush=True)
    for op in counts if args.reasons else ():
        print(f"{op}: {dict(counts[op])}", *(f"\n    {n} {why}" for why, n in reasons[op].most_common(4)))
    if never := [op for op in counts if not counts[op]["right"]]:
        print("never lowered:", *never)
    total = sum(counts.values(), Counter())
    print(f"{len(counts)} ops:", ", ".join(f"{n} {outcome}" for outcome, n in sorted(total.items())))
    return int(total["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
