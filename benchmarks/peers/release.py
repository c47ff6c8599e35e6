"""The last release, from the clone's history."""

import shutil
import subprocess
from pathlib import Path

from benchmarks.worker import ROOT

RELEASE = "838a95b"


def unpack(folder: Path) -> None:
    """Put its package in a new folder."""
    folder.mkdir()
    archive = folder / "release.tar"
    subprocess.run(["git", "archive", "-o", archive, RELEASE, "wgf"], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, folder)
