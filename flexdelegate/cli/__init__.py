"""The command line. A command imports the library and rich only when it runs, so that `--help` is quick."""

import warnings

import click

from flexdelegate import __version__
from flexdelegate.cli import bench, exec, function_defs, inspect, lower, ops, run, verify, weights


@click.group(
    commands=[module.command for module in (run, inspect, lower, weights, verify, bench, function_defs, ops, exec)],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="flexdelegate")
def main() -> None:
    """Run, inspect, lower, check and time TFLite models with Select TF (Flex) ops, without TensorFlow.

    Exit status: 0 fine, 1 a check failed or the model cannot run, 2 wrong usage.

    \b
    Example:
      flexdelegate inspect model.tflite
    """
    # The runtime's notice about old Pythons is for programmers, and would come before every message of ours.
    warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
