"""Which Silvics this is. Workers and checkpoints must match the client's, or the model would not be exact."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from silvics.ensembles import errors


@cache
def version() -> str:
    """The release, and a digest of the code that trains, since two installs from Git share a release."""
    digest = hashlib.sha256()
    engine, runtime = Path(errors.__file__).parent, Path(__file__).parent / "remote"
    for folder in (engine / "encoding", engine / "learners", engine / "trees", runtime):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_text(encoding="utf-8").encode())
    return f"{metadata.version('silvics')}+{digest.hexdigest()[:8]}"
