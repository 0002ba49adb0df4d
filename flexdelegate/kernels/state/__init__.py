"""Ops on state: variables, optimizers, tensor arrays, stacks, maps and queues; and ops that only report."""
