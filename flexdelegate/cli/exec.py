from __future__ import annotations

import os
import runpy
import sys

import click


@click.command("exec", context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as for python -m.")
@click.option("--tensorflow", is_flag=True, help="Serve tensorflow.lite too, whether or not TensorFlow is installed.")
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(program: str, args: tuple[str, ...], is_module: bool, tensorflow: bool) -> None:
    """Run a Python program unchanged, with our Interpreter in place of the stock ones.

    The exit status is the program's.

    \b
    Example:
      flexdelegate exec classify.py --image cat.jpg
    """
    from importlib.util import find_spec

    from flexdelegate.swap import install

    sys.argv = [program, *args]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(program)))
    if not (find_spec(program.partition(".")[0]) if is_module else os.path.exists(program)):
        raise click.UsageError(f"there is no {'module' if is_module else 'file'} {program}")
    install(tensorflow)
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except ModuleNotFoundError as error:
        if error.name == "tensorflow":
            click.echo("The program imports TensorFlow. If it needs only tf.lite, add --tensorflow.", err=True)
        raise
