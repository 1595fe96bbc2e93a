"""Output files: each is complete or absent, and none replaces an input."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy from tempfile import TemporaryDirectory

from triage.errors import InputError


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Raise if one of `outputs` is repeated, is one of `inputs`, or cannot be a file."""
    used_paths = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in used_paths:
            raise InputError(f"{path} is already used by this command; write to another file")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path} cannot be written; name a file in a directory that exists")
        used_paths.add(path.resolve())


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, then sync it and rename it to `path`, keeping the mode.

    A symbolic link or a device, such as /dev/stdout, is written directly.
    """
    try:
        if path.is_symlink() or (path.exists() and not path.is_file()):
            yield path
            return
        with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as directory:
            temporary_path = Path(directory, "output")
            yield temporary_path
            with temporary_path.open("rb") as file:  # `path` may hold the only copy of its data.
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(path, temporary_path)
            temporary_path.replace(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from None
