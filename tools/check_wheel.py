"""Install streamlin as a stranger would, outside the checkout, and use it: with no extras, then with all.

python tools/check_wheel.py                       # a built wheel, on this interpreter
python tools/check_wheel.py --python python3.13   # on another
python tools/check_wheel.py --git                 # from the last commit, by a local git URL
python tools/check_wheel.py --lowest --tests      # the oldest versions that pyproject.toml admits
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
# The pip of Python 3.11 takes no git URL without a host.
GIT_URL = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
EXTRAS = ("sklearn", "report", "onnx")


class Environment:
    """A new virtual environment, whose commands run in a folder where the checkout cannot be imported."""

    def __init__(self, folder: Path, interpreter: str) -> None:
        self.folder, self.python = folder, folder / ("Scripts" if os.name == "nt" else "bin") / "python"
        run(interpreter, "-m", "venv", folder)

    def run(self, *arguments: str | Path) -> None:
        run(self.python, *arguments, cwd=self.folder)

    def install(self, *arguments: str | Path) -> None:
        self.run("-m", "pip", "install", "--quiet", *arguments)


def run(*command: str | Path, cwd: Path | None = None) -> None:
    print("+", shlex.join(map(str, command)), flush=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if status := subprocess.run(command, cwd=cwd, env=variables).returncode:
        sys.exit(f"That command failed with status {status}.")


def checkout_files() -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout.split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def copy_checkout(destination: Path, names: list[str]) -> Path:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, destination / name)
    return destination


def build_wheel(environment: Environment, scratch: Path) -> Path:
    """From a copy, since setuptools would pack whatever an earlier build left in build/."""
    names = checkout_files()
    source = copy_checkout(scratch / "source", names)
    environment.run("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch / "dist", source)
    (wheel,) = (scratch / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    if differing := packed ^ {name for name in names if name.startswith("streamlin/")}:
        sys.exit(f"The wheel and streamlin/ differ in: {', '.join(sorted(differing))}")
    return wheel


def lowest_versions(environment: Environment, scratch: Path) -> Path:
    """A constraints file that pins each of our requirements at its oldest release with a wheel."""
    requirements = [*PROJECT["dependencies"]]
    for extra in EXTRAS:
        requirements += PROJECT["optional-dependencies"][extra]
    wanted, pins = scratch / "wanted.txt", scratch / "lowest.txt"
    wanted.write_text("\n".join(requirements), encoding="utf-8")
    tools = Environment(scratch / "tools", sys.executable)
    tools.install("uv")
    tools.run(
        *("-m", "uv", "pip", "compile", "--quiet", "--resolution", "lowest-direct"),
        *("--only-binary", ":all:", "--no-deps"),
        *("--no-header", "--no-annotate", "--python", environment.python, "--output-file", pins, wanted),
    )
    print(pins.read_text(encoding="utf-8"), flush=True)
    return pins


def run_tests(environment: Environment, scratch: Path) -> None:
    """On a copy of everything but the package, so that they can only import the installed one."""
    names = [name for name in checkout_files() if not name.startswith("streamlin/")]
    if (ROOT.parent / "shared").is_dir():
        (scratch / "shared").symlink_to(ROOT.parent / "shared", target_is_directory=True)
    run(environment.python, "-m", "pytest", cwd=copy_checkout(scratch / "suite", names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--python", default=sys.executable, help="the interpreter to install for")
    parser.add_argument("--git", action="store_true", help="install from a git URL instead of a wheel")
    parser.add_argument("--lowest", action="store_true", help="use the oldest admitted dependencies")
    parser.add_argument("--tests", action="store_true", help="then run the test suite on that install")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="streamlin-wheel-") as folder:
        scratch = Path(folder)
        environment = Environment(scratch / "environment", options.python)
        url = GIT_URL if options.git else build_wheel(environment, scratch).as_uri()
        constraints = ["--constraint", lowest_versions(environment, scratch)] if options.lowest else []
        # -I keeps tools/ and the current folder off the path.
        use = ("-I", ROOT / "tools" / "use_installed.py")

        environment.install(f"streamlin @ {url}", *constraints)
        environment.run(*use, "--without-extras")
        environment.install(f"streamlin[{','.join(EXTRAS)}] @ {url}", *constraints)
        environment.run(*use, "--with-extras")
        if options.tests:
            environment.install(f"streamlin[test] @ {url}", *constraints)
            run_tests(environment, scratch)
    print("The installed package works.")


if __name__ == "__main__":
    main()
