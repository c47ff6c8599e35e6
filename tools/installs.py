"""Install the library as users do, each way in a fresh environment, and run its main job there."""

import re
import subprocess
import sys
import tomllib
import venv
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
#: The previous release, whose manual must still run.
RELEASE = "838a95b"


def run(folder: Path, program: str, *arguments: object) -> None:
    command = [folder / "env" / "bin" / program, *map(str, arguments)]
    subprocess.run(command, cwd=folder, check=True)


def install(folder: Path, *requirements: object) -> None:
    run(folder, "pip", "install", "--quiet", "--disable-pip-version-check", *requirements)


def oldest(folder: Path) -> None:
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    install(folder, ROOT, *(requirement.replace(">=", "==") for requirement in declared))
    run(folder, "wgf", "compare")


def wheel(folder: Path) -> None:
    run(folder, "pip", "wheel", "--quiet", "--no-deps", ROOT)
    install(folder, *folder.glob("*.whl"))
    run(folder, "wgf", "compare")


def git(folder: Path) -> None:
    install(folder, f"git+{ROOT.as_uri()}")
    run(folder, "wgf", "compare")


def manual(folder: Path) -> None:
    """The page on architecture showed private code, and is left out."""
    install(folder, f"{ROOT}[dask]", "pandas", "xarray", "h5netcdf")
    ask = lambda *arguments: subprocess.check_output(["git", *arguments], cwd=ROOT, text=True)
    for page in ask("ls-tree", "-r", "--name-only", RELEASE).split():
        if page.endswith(".md") and page != "docs/architecture.md":
            text = ask("show", f"{RELEASE}:{page}")
            code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M))
            run(folder, "python", "-c", f"import matplotlib; matplotlib.use('agg')\n{code}")
            print(f"{page} of {RELEASE} ran.", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with TemporaryDirectory() as scratch:
            venv.create(Path(scratch, "env"), with_pip=True)
            {"oldest": oldest, "wheel": wheel, "git": git, "manual": manual}[name](Path(scratch))
