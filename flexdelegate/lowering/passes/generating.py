"""Putting machine code in the place of runs of ops."""

from __future__ import annotations

from flexdelegate.lowering.job import Job
from flexdelegate.lowering.passes.pruning import prune


def generate_code(job: Job) -> None:
    assert job.target.generator
    job.target.generator.generate(list(job.roots.values()))
    for graph in job.roots.values():
        prune(graph)  # The code holds the constants that ops had widened for it.
