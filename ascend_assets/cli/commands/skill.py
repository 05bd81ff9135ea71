"""`ascend-assets skill`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ascend_assets.cli.flags import Lang, option
from ascend_assets.core.errors import WriteError, cannot_read
from ascend_assets.core.files import write_file
from ascend_assets.core.resources import resource_text, text
from ascend_assets.core.safe_names import escape_controls

_FILE = "SKILL.md"


def command(
    install: Annotated[
        Path | None, option("DIR", "Write it to DIR/ascend-assets/SKILL.md instead.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a different file of that name.")
    ] = False,
    lang: Lang = "en",
) -> None:
    """Print or install the skill that teaches a coding agent to use these commands.

    \b
    Example:
      ascend-assets skill --install .claude/skills
    """
    skill = resource_text(_FILE)
    if install is None:
        print(skill, end="")
        return
    file = install / "ascend-assets" / _FILE
    try:
        is_different = not force and os.path.lexists(file) and file.read_bytes() != skill.encode()
    except OSError as error:
        raise cannot_read(file, error) from None
    if is_different:
        raise WriteError("skill.exists", file=str(file))
    write_file(file, skill.encode())
    print(escape_controls(text("skill.installed", lang, file=file)))
