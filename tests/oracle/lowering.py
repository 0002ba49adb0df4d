"""Lower fresh random cases, and compare the files on every installed runtime with our kernels.

python -m tests.oracle.lowering [FAMILY...] [--ops A B] [--cases N] [--seed N] [--variant nan|spoiled|float64]
"""

import argparse
import faulthandler
import sys
from collections import Counter, defaultdict

from flexdelegate import bugs
from flexdelegate.lowering import registry
from tests.oracle.check import describe
from tests.oracle.draw import draw_cases, families
from tests.oracle.engine import check_interpreter
from tests.oracle.models import STYLES, CaseModel, check_in_loop, check_lowered, check_refused, departure
from tests.oracle.variants import answered, in_float64, spoiled, with_nan

VARIANTS = {"nan": with_nan, "spoiled": spoiled, "float64": in_float64}


def generated_outcomes(case, style):
    from tests.native.running import MACHINES, check_generated

    return [check_generated(case, style, level, departure)[:2] for level in MACHINES]


def outcomes(case, style, in_interpreter):
    if case.want is None:
        return [check_refused(case, style)]
    checks = [check_interpreter, check_in_loop] if in_interpreter else [check_lowered]
    return [check(case, case.want, style) for check in checks]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--ops", nargs="+", default=registry.names())
    parser.add_argument("--cases", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--interpreter", action="store_true", help="check flexdelegate.Interpreter, not files")
    parser.add_argument("--generated", action="store_true", help="check generated code, for each instruction set")
    parser.add_argument("--variant", choices=VARIANTS, help="put a NaN in each case, spoil an operand, or widen it")
    parser.add_argument("--reasons", action="store_true", help="show why each op was declined")
    parser.add_argument("--trace", action="store_true", help="print each case first, to find one that aborts")
    args = parser.parse_args()
    faulthandler.enable()
    bugs.strict = True

    counts, reasons = defaultdict(Counter), defaultdict(Counter)
    for family in args.families or families():
        for case in draw_cases(family, range(args.seed, args.seed + args.cases), args.ops):
            case = VARIANTS.get(args.variant, answered)(case)
            for style in STYLES if case and CaseModel.can_hold(case) else ():
                if args.trace:
                    print(style, describe(case), flush=True)
                found = generated_outcomes(case, style) if args.generated else outcomes(case, style, args.interpreter)
                for outcome, why in found:
                    counts[case.op][outcome] += 1
                    if outcome == "declined":
                        reasons[case.op][why] += 1
                    elif outcome in ("wrong", "accepted") and counts[case.op][outcome] <= 2:
                        print(f"{outcome.upper()} {case.op} ({style}): {why}\n    {describe(case)[:500]}", flush=True)
    for op in counts if args.reasons else ():
        print(f"{op}: {dict(counts[op])}", *(f"\n    {n} {why}" for why, n in reasons[op].most_common(4)))
    if never := [op for op in counts if not counts[op]["right"]]:
        print("never lowered:", *never)
    total = sum(counts.values(), Counter())
    print(f"{len(counts)} ops:", ", ".join(f"{n} {outcome}" for outcome, n in sorted(total.items())))
    return int(total["wrong"] + total["accepted"] > 0)


if __name__ == "__main__":
    sys.exit(main())
