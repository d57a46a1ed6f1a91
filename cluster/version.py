"""Which Silvics this is. Workers and checkpoints must match the client's, or the model would not be exact."""

import hashlib
from functools import cache
from importlib import metadata
from pathlib import Path

from silvics.ensembles import errors


@cache
def version() -> str:
    """The release, and a digest of the code that workers run, since two installs from Git share a release."""
    digest = hashlib.sha256()
    for folder in (Path(errors.__file__).parent, Path(__file__).parent):
        for path in sorted(folder.rglob("*.py")):
            digest.update(path.read_text(encoding="utf-8").encode())
    return f"{metadata.version('silvics')}+{digest.hexdigest()[:8]}"
