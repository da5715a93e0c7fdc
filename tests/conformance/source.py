"""mpi4py's source archive, fetched through pip on first need and kept under build/."""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "4.1.2"
SHA256 = "56860286dc45f20e8821e93cb06669e30462348bf866f685553fa4b712d58d02"
CACHE = Path(__file__).resolve().parents[2] / "build"


def mpi4py_source() -> Path:
    """Return the folder of the unpacked archive."""
    folder = CACHE / f"mpi4py-{VERSION}"
    if folder.is_dir():
        return folder
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        subprocess.run([*pip, "--no-binary", "mpi4py", f"mpi4py=={VERSION}"], check=True)
        (archive,) = Path(scratch).glob("*.tar.gz")
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        if digest != SHA256:
            raise SystemExit(f"{archive.name} has SHA-256 {digest}; expected {SHA256}")
        with tarfile.open(archive) as tar:
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            tar.extractall(scratch)
        if not folder.is_dir():  # another run may have fetched it meanwhile
            Path(scratch, folder.name).rename(folder)
    return folder
