"""Make the host files that Compose mounts readable by the unprivileged account."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def expose_mount(mount: Path, target: Path, uid: int) -> Iterator[Path]:
    """Yield `target`, which has the content of `mount` and is readable by `uid`. Must be entered as root.

    It is a symlink if `mount` is world-readable, and a private copy if not. The directory that contains `target` is
    replaced on entry, since a killed container leaves it behind, and is removed on exit.
    """
    directory = target.parent
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(mode=0o700)
    try:
        if all(map(_is_world_readable, _list_tree(mount))):
            target.symlink_to(mount.absolute())
        else:
            mount.copy(target, follow_symlinks=False)
        for path in _list_tree(directory):
            os.chown(path, uid, -1, follow_symlinks=False)
        yield target
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _list_tree(root: Path) -> list[Path]:
    """Return `root` and all paths below it, without following symlinks."""
    return [root, *root.rglob("*")]


def _is_world_readable(path: Path) -> bool:
    mode = path.lstat().st_mode
    required = stat.S_IROTH | stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH
    return mode & required == required
