"""Files on their way to a door, and from one."""

import base64
import shutil
from collections.abc import Sequence
from pathlib import Path

import click

from bridge.cli.doors import client
from bridge.cli.terminal import Json

# What fits a request body of 4 MB, once it is base64.
_MOST_UPLOAD_BYTES = 3_000_000

files_option = click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Attach a file. May be repeated.",
)


def uploads(paths: Sequence[Path]) -> list[Json]:
    import mimetypes

    if sum(path.stat().st_size for path in paths) > _MOST_UPLOAD_BYTES:
        raise click.UsageError("the files of one message may take up 3 MB at this door")
    return [
        {
            "name": path.name,
            "media_type": mimetypes.guess_type(path)[0] or "application/octet-stream",
            "base64": base64.b64encode(path.read_bytes()).decode(),
        }
        for path in paths
    ]


def save(path: str, output: Path, **query: str | int | None) -> None:
    with client().open("GET", path, query=query) as response:
        output.touch(0o600, exist_ok=False)
        try:
            with output.open("wb") as saved:
                shutil.copyfileobj(response, saved)
        except BaseException:
            output.unlink()
            raise
