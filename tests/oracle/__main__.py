"""Ask TensorFlow 2.19.1, in a process of its own, for the results of sampled cases.

`record` stores them for the tests. `differential` draws fresh cases and compares our kernels with TensorFlow.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.oracle.cases import from_json, to_json
from tests.oracle.check import describe, store, verdict
from tests.oracle.draw import draw_cases, families


def answered(cases, python):
    """The cases with TensorFlow's results filled in. Some invalid inputs abort TensorFlow; it is then restarted."""
    worker = None
    for case in cases:
        if worker is None:
            command = [python, str(Path(__file__).with_name("worker.py"))]
            # oneDNN's kernels differ from the portable ones that the Flex delegate links.
            env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": ""}
            pipe = subprocess.PIPE
            worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True, env=env)
        request = json.dumps(case, default=to_json)
        print(request, file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            worker.wait()
            worker, case.error = None, "Crash"
            line = json.dumps(case, default=to_json)
        yield json.loads(line, object_hook=from_json)
    if worker:
        worker.kill()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.oracle", description=__doc__)
    parser.add_argument("command", choices=["record", "differential"])
    parser.add_argument("families", nargs="*", help="modules of tests/opcases; all by default")
    parser.add_argument("--tensorflow", required=True, metavar="PYTHON", help="a Python that has tensorflow 2.19.1")
    parser.add_argument("--ops", nargs="+", default=(), help="only these ops")
    parser.add_argument("--cases", type=int, default=50, help="differential: cases for each sampler")
    parser.add_argument("--seed", type=int, default=1000, help="differential: the first seed")
    parser.add_argument("--show", type=int, default=2, help="failures to print for each op")
    args = parser.parse_args()

    recording = args.command == "record"
    seeds, ops = None if recording else range(args.seed, args.seed + args.cases), args.ops
    drawn = [(family, case) for family in args.families or families() for case in draw_cases(family, seeds, ops)]
    counts, shown, valid, stored = Counter(), Counter(), Counter(), {}
    for (family, _), case in zip(drawn, answered((case for _, case in drawn), args.tensorflow)):
        outcome, why = verdict(case)
        counts[outcome] += 1
        valid[case.op] += case.want is not None
        if recording and outcome != "skipped":
            stored.setdefault((family, case.op), []).append(case)
        if outcome in ("wrong", "refused") and shown[case.op] < args.show:
            shown[case.op] += 1
            print(f"{outcome.upper()} {case.op}: {why}\n    {describe(case)[:600]}", flush=True)
    for (family, op), cases in stored.items():
        store(family, op, cases)
    if untested := [op for op, count in valid.items() if not count]:
        print(f"TensorFlow accepted no case of: {' '.join(untested)}")
    print(
        f"{len(valid)} ops, {len(drawn)} cases:", ", ".join(f"{n} {outcome}" for outcome, n in sorted(counts.items()))
    )
    return int(counts["wrong"] > 0)


sys.exit(main())
