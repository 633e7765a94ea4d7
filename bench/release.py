"""Release 1.0.0, taken from the repository's history and kept beside the workloads."""

import shutil
import subprocess
from pathlib import Path

from bench.process import ROOT, Unavailable
from bench.workloads import Store, whole_or_absent

COMMIT = "494b5e24156f964d515ae26e21b0d11e342e62d3"


def release_folder(store: Store) -> Path:
    """Returns a folder that holds the release's package."""
    folder = store.folder / f"release-{COMMIT[:7]}"
    if not folder.exists():
        with whole_or_absent(folder.with_suffix(".zip")) as archive:
            try:
                command = ["git", "archive", "--format=zip", "-o", str(archive), COMMIT, "streamlin"]
                subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
            except (FileNotFoundError, subprocess.CalledProcessError):
                raise Unavailable(f"git cannot find commit {COMMIT[:7]}") from None
            unpacked = folder.with_suffix(".unfinished")
            shutil.unpack_archive(archive, unpacked, "zip")
            unpacked.rename(folder)
    return folder
