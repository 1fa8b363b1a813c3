"""Output folders that appear whole, and that are replaced only while all they hold is ours and unedited."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mmssl.errors import MmsslError
from mmssl.io.digest import image_key
from mmssl.io.ownership import foreign_file, is_sealed, sealed_write

_CONTENTS = ".mmssl_contents"


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return ((file.relative_to(folder).as_posix(), file) for file in files if file != folder / _CONTENTS)


def claim_folder(folder: Path, inputs: Iterable[str | Path] = (), remedy: str = "Name a new folder.") -> None:
    """Raise unless `folder` is free, empty or an earlier output of ours, and is apart from all inputs."""
    real = folder.resolve()
    for path in (Path(path).resolve() for path in inputs if os.path.exists(path)):
        if path.is_relative_to(real) or real.is_relative_to(path):
            raise MmsslError(f"The output {folder} and the input {path} lie within one another. {remedy}")
    if folder.exists() and not folder.is_dir():
        raise MmsslError(f"{folder} is a file. {remedy}")
    contents = folder / _CONTENTS
    ours = json.loads(contents.read_bytes()) if contents.is_file() and is_sealed(contents) else {}
    for name, file in _files(folder):
        if name not in ours or ours[name] != image_key(str(file)):
            raise foreign_file(file, remedy)


@contextmanager
def folder_write(folder: Path, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """A hidden folder that takes the place of `folder` once the block has ended without error."""
    real = folder.resolve()
    scratch = real.with_name(f".{real.name}.mmssl_draft")
    draft = scratch / "new"
    try:
        shutil.rmtree(scratch, ignore_errors=True)  # left by a killed writer
        draft.mkdir(parents=True)
        yield draft
        contents = {name: image_key(str(file)) for name, file in _files(draft)}
        with sealed_write(draft / _CONTENTS) as out:
            out.write(json.dumps(contents).encode())
        claim_folder(folder, inputs)
        if real.exists():
            real.rename(scratch / "old")
        draft.rename(real)
    except OSError as error:
        raise MmsslError(f"Cannot write {folder}: {error}. Mend that and run again.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
