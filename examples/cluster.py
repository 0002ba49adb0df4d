"""Batch inference over a Dask cluster: python examples/cluster.py MODEL INPUT.npy OUTPUT.npz"""

import sys

import numpy as np
from distributed import Client, LocalCluster

import flexdelegate


def infer(batch, interpreter):
    run = interpreter.get_signature_runner()
    [name] = run.get_input_details()
    return run(**{name: batch})


def main(model, inputs, outputs):
    interpreter = flexdelegate.Interpreter(model)
    batches = np.array_split(np.load(inputs), 8)
    # For a real cluster, give Client the scheduler's address.
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        shared = client.scatter(interpreter, broadcast=True)
        results = client.gather(client.map(infer, batches, interpreter=shared))
    np.savez(outputs, **{name: np.concatenate([result[name] for result in results]) for name in results[0]})


if __name__ == "__main__":
    main(*sys.argv[1:])
