"""Checks `python_project` on real sdists. `scripts/corpus` runs this in a venv with the tools it needs."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Sdist:
    file: str
    sha256: str
    builds_with: str
    edited: str
    """The source that gets a comment, to count the steps that run again."""
    smoke_test: str
    may_add_a_line: bool = False

    @property
    def name(self) -> str:
        return self.file.rsplit("-", 1)[0]


SDISTS = [
    Sdist(
        "bitarray-3.12.3.tar.gz",
        "919e35a951c0a551631b94bf568f3f5e38d004e0c60866cb2ca51bd8c4778fec",
        "setuptools",
        "bitarray/_util.c",
        "from bitarray import bitarray as b; assert b('1011').count() == 3",
    ),
    Sdist(
        "cmarkgfm-2025.10.22.tar.gz",
        "5bec61007b65b919488442c838c58a6c8bf4741f5103c593b2ef180d39818eda",
        "cffi",
        "third_party/cmark/src/utf8.c",
        "import cmarkgfm; assert '<em>' in cmarkgfm.markdown_to_html('*a*')",
    ),
    Sdist(
        "pyyaml-6.0.3.tar.gz",
        "d76623373421df22fb4cf8817020cbb7ef15c725b9d5e45f17e189bfc384190f",
        "Cython, libyaml",
        "lib/yaml/nodes.py",
        "import yaml; assert yaml.load('a: 1', yaml.CLoader) == {'a': 1}",
        may_add_a_line=True,
    ),
    Sdist(
        "frozenlist-1.8.0.tar.gz",
        "3ede829ed8d842f6cd48fc7081d7a41001a56f1f38603f9d49bf3020d59a31ad",
        "in-tree back end",
        "frozenlist/__init__.py",
        "from frozenlist._frozenlist import FrozenList",
    ),
    Sdist(
        "mapbox_earcut-2.1.0.tar.gz",
        "fb0c1e43581a635bbaabf4a5149009014d370c515816c4d5a7d8118477f28d48",
        "scikit-build-core",
        "src/main.cpp",
        "import mapbox_earcut",
    ),
    Sdist(
        "jq-1.13.0.tar.gz",
        "e62bdddeab3b8a0a404581a7bb6f1e8c4cc6082280870031f746074f4cac52c0",
        "autotools, Cython",
        "jq.pyx",
        "import jq; assert jq.first('.+1', 1) == 2",
    ),
    Sdist(
        "contourpy-1.3.3.tar.gz",
        "083e12155b210502d0bca491432bb04d56dc3432f95a979b429f2848c3dbe880",
        "meson-python",
        "src/util.cpp",
        "import contourpy as c; assert len(c.contour_generator(z=[[0, 0], [1, 1]]).lines(0.5)) == 1",
    ),
    Sdist(
        "ujson-6.1.0.tar.gz",
        "aef7ea4cd9e2e9f8a35c4538a9780d58c80d76c5da66a8dad269b4cc6d930c29",
        "setuptools-scm",
        "src/ujson/decode.c",
        "import ujson; assert ujson.loads('[1.5]') == [1.5] and ujson.__version__ == '6.1.0'",
    ),
    Sdist(
        "setproctitle-1.3.8.tar.gz",
        "cafe209d064a6efb88cb45a03e97981ff8832802b2b5d009dde0197a3b7b41c8",
        "setup.py alone",
        "src/spt_debug.c",
        "from setproctitle import _setproctitle as s; s.setproctitle('a'); assert s.getproctitle() == 'a'",
    ),
    Sdist(
        "psutil-7.2.2.tar.gz",
        "0746f5f8d406af344fd547f1c8daa5f5c33dbc293bb8d6a16d80b4bb88f59372",
        "abi3, test compiles",
        "psutil/_psutil_linux.c",
        "import os, psutil; assert psutil.Process().ppid() == os.getppid() and psutil.net_if_addrs()",
    ),
    Sdist(
        "platformdirs-4.3.8.tar.gz",
        "3d512d96e16bcb959a814c9f348431070822a6496326a4be0911c40b5a74c2bc",
        "hatch-vcs",
        "src/platformdirs/api.py",
        "import platformdirs; assert platformdirs.__version__ == '4.3.8'",
    ),
]

COLUMNS = ["sdist", "builds with", "tag", "line added", "smoke test", "same bytes", "auditwheel", "abi3audit"]
COLUMNS += ["twine", "first build", "after an edit"]


def run(*command: str | Path, folder: Path, store: Path | None = None) -> subprocess.CompletedProcess[str]:
    variables = {**os.environ, "NO_COLOR": "1", "COLUMNS": "1000", "ENGINE_STORE": str(store or "")}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, check=True)


def module(*arguments: str | Path, folder: Path) -> str:
    return run(sys.executable, "-m", *arguments, folder=folder).stdout


def twine_findings(wheel: Path) -> set[str]:
    try:
        module("twine", "check", "--strict", wheel, folder=wheel.parent)
    except subprocess.CalledProcessError as error:
        return set(re.findall(r"(?:WARNING|ERROR) +(.*\S)", error.stdout)) or {error.stderr}
    return set()


class Trial:
    """One sdist's way through the checks. Each that fails raises an error."""

    def __init__(self, sdist: Sdist, work: Path) -> None:
        self.sdist, self.store, self.other_store = sdist, work / "store", work / "other store"
        self.home = work / sdist.name
        self.project = self.home / "project"
        self.row = [sdist.file.removesuffix(".tar.gz"), sdist.builds_with]

    def engine(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return run(os.environ["ENGINE"], *arguments, folder=self.project, store=self.store)

    def all(self) -> None:
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir(parents=True)
        fetch = f'fetch_pypi("sdist", "{self.sdist.file}", "{self.sdist.sha256}", unpack = True, strip = 1)'
        (self.home / "sdist.star").write_text(f"default = {fetch}\n")
        unpack = ["realize", "sdist.star", "--no-link", "--out=project"]
        run(os.environ["ENGINE"], *unpack, folder=self.home, store=self.store)

        started = time.perf_counter()
        self.engine("init")
        done = self.engine("realize")
        seconds = time.perf_counter() - started
        advice = re.search(r'libraries = \["[^]]*"\]', done.stderr) if self.sdist.may_add_a_line else None
        if advice:
            definition = self.project / "engine.star"
            call = re.compile(r"^([^#\n]*host_tools\([^)]*?),?\s*\)", re.MULTILINE)
            definition.write_text(call.sub(rf"\1, {advice[0]})", definition.read_text(), count=1))
            done = self.engine("realize")
        print(*re.findall(r"^warning: .*\n", done.stderr, re.MULTILINE), sep="", end="", file=sys.stderr)
        (wheel,) = Path(done.stdout.strip()).glob("*.whl")
        self.row += [wheel.stem.split("-", 2)[2].split(".")[0], f"`{advice[0]}`" if advice else "none"]
        for check in (self.smoke_test, self.same_bytes, self.auditwheel, self.abi3audit, self.twine):
            self.row.append(check(wheel))
        self.row += [f"{seconds:.0f} s", self.edit()]

    def smoke_test(self, wheel: Path) -> str:
        python = self.home / "venv/bin/python"
        module("venv", "--without-pip", "venv", folder=self.home)
        module("pip", "--python", python, "install", "--no-compile", wheel, folder=self.home)
        run(python, "-I", "-c", self.sdist.smoke_test, folder=self.home)
        return "passes"

    def same_bytes(self, wheel: Path) -> str:
        other = self.home / "another földer"
        shutil.copytree(self.project, other, symlinks=True, copy_function=shutil.copy)
        done = run(os.environ["ENGINE"], "realize", "--locked", folder=other, store=self.other_store)
        again = Path(done.stdout.strip(), wheel.name)
        assert again.read_bytes() == wheel.read_bytes(), f"{again} differs from {wheel}"
        return "yes"

    def auditwheel(self, wheel: Path) -> str:
        tags = wheel.stem.rsplit("-", 1)[1].split(".")
        if tags == ["any"]:
            return "pure Python"
        said = module("auditwheel", "show", wheel, folder=self.home)
        tag = re.search(r'platform\s+tag:\s+"(\w+)"', said)
        assert tag and tag[1] in tags, said
        return "agrees"

    def abi3audit(self, wheel: Path) -> str:
        if "abi3" not in wheel.stem.split("-")[-2]:
            return "no claim"
        module("abi3audit", "--strict", wheel, folder=self.home)
        return "agrees"

    def twine(self, wheel: Path) -> str:
        found = twine_findings(wheel)
        if not found:
            return "clean"
        shutil.copytree(self.project, self.home / "for-pip", ignore=shutil.ignore_patterns("result"))
        module("pip", "wheel", "--no-deps", "--wheel-dir=pips", "./for-pip", folder=self.home)
        (pips,) = (self.home / "pips").glob("*.whl")
        assert found <= twine_findings(pips), f"twine finds in engine's wheel alone: {found}"
        return "as pip's"

    def edit(self) -> str:
        with (self.project / self.sdist.edited).open("a") as source:
            source.write("\n/* edited */\n" if self.sdist.edited.endswith((".c", ".cpp")) else "\n# edited\n")
        stages = json.loads(self.engine("realize", "--json", "--offline", "--locked").stdout)["stages"]
        (steps,) = [stage["steps"] for stage in stages if stage["name"].endswith("-build")]
        return f"{steps['run']} of {steps['run'] + steps['reused']} steps"


def main() -> int:
    parser = argparse.ArgumentParser(
        "scripts/corpus", description="Builds real sdists, and checks the wheels."
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="only these sdists")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="work there, and keep projects and stores"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {sdist.name for sdist in SDISTS}:
        parser.error(f"no sdist {min(unknown)}; there are {', '.join(sdist.name for sdist in SDISTS)}")
    work = (arguments.keep or Path(tempfile.mkdtemp(prefix="engine-corpus-"))).resolve()
    rows, has_failed = [COLUMNS, ["---"] * len(COLUMNS)], False
    try:
        for sdist in SDISTS:
            if arguments.names and sdist.name not in arguments.names:
                continue
            trial = Trial(sdist, work)
            try:
                trial.all()
            except (subprocess.CalledProcessError, AssertionError, OSError) as error:
                print(error, getattr(error, "stderr", ""), sep="\n", file=sys.stderr)
                trial.row.append("FAILED")
                has_failed = True
            print(", ".join(trial.row), file=sys.stderr)
            rows.append(trial.row + [""] * (len(COLUMNS) - len(trial.row)))
    finally:
        if not arguments.keep:
            # A store's folders are read-only.
            subprocess.run(["sh", "-c", 'chmod -R u+w "$0"; rm -rf "$0"', work], check=False)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
