"""The `ascend-assets` command."""

import importlib
import pkgutil
from typing import Annotated

import typer

from ascend_assets.cli import commands
from ascend_assets.cli.console import prepare_stdout, reporting_errors
from ascend_assets.core.process_setup import tune_gc


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ascend-assets {version('ascend-assets')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Analyse Huawei Ascend NPU profiles, and track them from night to night.

    Exit status: 0 done; 1 failed, or nothing was usable; 2 wrong usage; 3 a requested check failed.

    \b
    Start with one of:
      ascend-assets up --demo
      ascend-assets analyze ./profiling
    """


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="ascend-assets",
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        # Pass the summary, or Typer truncates it. Under `python -OO` there is no docstring.
        summary = (module.command.__doc__ or "").partition("\n")[0]
        name = found.name.replace("_", "-")
        app.command(name, short_help=summary)(reporting_errors(module.command))
    return app


def main() -> None:
    tune_gc()
    prepare_stdout()
    build_app()(prog_name="ascend-assets")
