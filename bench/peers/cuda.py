"""engine, ninja and sccache on a CMake project with CUDA code. All have the same nvcc and g++."""

import functools
import os
import subprocess
from pathlib import Path

from .base import DOWNLOADS, CMakePeer, Unavailable, version
from .engine import EngineOnCMake
from .ninja import InPlace

TOOLKIT = """\
cuda = cuda_tools(version = "12.9", conda = ["cuda-cuobjdump"])
toolkit = derivation("toolkit", tools = cuda, steps = False, script = '''
    cd /engine/cuda
    cp -a --parents nvvm targets bin/{nvcc,nvcc.profile,crt,cudafe++,ptxas,nvlink,fatbinary} $out
    cp -a --parents bin/{bin2c,cuobjdump} $out
    cd $out; ln -s targets/*/include include; ln -s targets/*/lib lib64
''')
sccache = derivation("sccache", tools = pinned_tools("conda", conda = ["sccache"]), script = '''
    cd /engine/conda; cp -a --parents bin/sccache lib/lib*.so* $out
''')
"""


@functools.cache
def installed(name: str) -> Path:
    """Takes it from conda-forge's packages, with the user's settings."""
    folder, definition = DOWNLOADS / name, DOWNLOADS / "cuda-tools/engine.star"
    if not folder.exists():
        definition.parent.mkdir(parents=True, exist_ok=True)
        definition.write_text(TOOLKIT)
        command = [os.environ["ENGINE"], "realize", f"{definition}:{name}", "--no-link", f"--out={folder}"]
        variables = {**os.environ, "ENGINE_STORE": str(DOWNLOADS / "cuda-store")}
        if subprocess.call(command, env=variables, stdout=subprocess.DEVNULL):
            raise Unavailable(f"engine cannot install the {name}")
    return folder


class CudaPeer(CMakePeer):
    def aim(self, architectures: list[int]) -> None:
        self.define({"CMAKE_CUDA_ARCHITECTURES": ";".join(f"{it}-real" for it in architectures)})


class EngineOnCuda(EngineOnCMake, CudaPeer):
    tools = 'find_cuda(), host_tools("cc", "c++", "cmake", "ninja")'

    def define(self, defines: dict[str, str]) -> None:
        self.variables["CUDA_HOME"] = str(installed("toolkit"))
        super().define(defines)


class NinjaOnCuda(InPlace, CudaPeer):
    def define(self, defines: dict[str, str]) -> None:
        super().define({**defines, "CMAKE_CUDA_COMPILER": str(installed("toolkit") / "bin/nvcc")})
        # With no cache file, the next build configures, and keeps its objects.
        (self.state / "build/CMakeCache.txt").unlink(missing_ok=True)


class Sccache(NinjaOnCuda):
    name = "sccache"

    @classmethod
    def install(cls) -> str:
        return f"sccache {version(installed('sccache') / 'bin/sccache')}"

    def define(self, defines: dict[str, str]) -> None:
        self.program = str(installed("sccache") / "bin/sccache")
        self.variables["SCCACHE_DIR"] = str(self.state / "sccache")
        self.variables["SCCACHE_SERVER_UDS"] = str(self.project.parent / "socket")
        super().define({**defines, "CMAKE_CUDA_COMPILER_LAUNCHER": self.program})

    def forget(self) -> None:
        self.stop()
        super().forget()

    def stop(self) -> None:
        subprocess.run([self.program, "--stop-server"], env=self.variables, check=False, capture_output=True)
