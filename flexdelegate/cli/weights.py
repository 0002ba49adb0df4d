from __future__ import annotations

from typing import TYPE_CHECKING

import click

from flexdelegate.cli import options
from flexdelegate.cli.printing import heading, line, table
from flexdelegate.cli.reporting import report

if TYPE_CHECKING:
    from flexdelegate.tools import Progress
    from flexdelegate.tools.weights import Converted


@click.command("weights")
@click.argument("model")
@click.argument("checkpoint")
@click.option("-o", "--output", required=True, metavar="FILE", help="A .npz, or a .bin of bare bytes for an app.")
@click.option("--signature", metavar="KEY", help="The signature that restores, if several read files.")
@options.as_json
def command(model: str, checkpoint: str, output: str, signature: str | None, as_json: bool) -> None:
    """Turn a checkpoint into the inputs of set_weights, for a model lowered with --weights-io.

    MODEL is the original, whose own signature restores the CHECKPOINT.

    \b
    Example:
      flexdelegate weights model.tflite saved/model.ckpt -o weights.npz
    """

    def work(progress: Progress) -> Converted:
        from flexdelegate.tools.weights import convert

        progress("restoring the checkpoint")
        return convert(model, checkpoint, output, signature)

    report(work, _render, as_json)


def _render(result: Converted) -> None:
    heading(result.model, [result.signature])
    rows = [(x.name, x.dtype, list(x.shape), "checkpoint" if x.is_restored else "model") for x in result.weights]
    table(["variable", "dtype", "shape", "value from"], rows)
    line(f"wrote {result.output}")
