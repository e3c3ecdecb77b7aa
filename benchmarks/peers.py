"""An environment for each peer whose requirements differ from ours.

Each lies on top of the project's own environment. The peer's pins take precedence there, and
every side of a comparison still runs on the same torch.
"""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from filelock import FileLock

FOLDER = Path(__file__).resolve().parents[1] / "build" / "peers"
REQUIREMENTS = {
    "setfit": ["setfit==1.2.0"],
    "bertopic": ["bertopic==0.17.4"],
    "fasttext": ["fasttext==0.9.3"],
    # Its older transformers cannot import the newer `kernels` that comes with ours.
    "model2vec": ["model2vec[train,distill]==0.13.0", "kernels<0.11"],
    "autointent": ["autointent[sentence-transformers]==0.4.0", "kernels<0.11"],
}


def python(name):
    return FOLDER / name / "bin" / "python"


def install(name):
    home, wanted = FOLDER / name, "\n".join(REQUIREMENTS[name])
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / f"{name}.lock"):
        done = home / "installed.txt"
        if done.exists() and done.read_text() == wanted:
            return
        print(f"Installing {name}", file=sys.stderr, flush=True)
        venv.create(home, clear=True, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
        ours = sysconfig.get_path("purelib")
        (packages / "project.pth").write_text(f"import site; site.addsitedir({ours!r})\n")
        # What the peer holds back would clash with packages that it never imports.
        flags = ("--quiet", "--no-warn-conflicts", "--disable-pip-version-check")
        command = [python(name), "-m", "pip", "install", *flags, *REQUIREMENTS[name]]
        subprocess.run(command, check=True)
        done.write_text(wanted)
