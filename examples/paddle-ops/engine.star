"""Custom ops for Paddle: a cpu and a cuda extension for each csrc/*.cpp."""

force_cuda = option("cuda", False, env = "FORCE_CUDA", help = "build for CUDA too, even with no toolkit installed")
only_cuda = option("only_cuda", False, env = "FORCE_ONLY_CUDA", help = "build the cuda extensions alone")
only_cpu = option("only_cpu", False, env = "FORCE_ONLY_CPU", help = "build the cpu extensions alone; wins over both")
architectures = option("architectures", "", env = "PADDLE_CUDA_ARCH_LIST", help = "default: by the CUDA version")
nvcc_flags = option("nvcc_flags", "", env = "NVCC_FLAGS", help = "more flags for nvcc, with spaces between them")
builds = python_builds(option("builds", [], help = "release it for these Pythons, such as cp312-*"))

# Paddle imports setuptools and loads the system's libgomp, and declares neither.
beside = partial(pinned_tools, pypi = ["paddlepaddle==3.3.1", "setuptools"])
pythons = {"-" + it.identifier: beside("paddle-" + it.identifier, python = it.tools[0]) for it in builds} or {"": beside("paddle")}
paddle = pythons.values()[0]
gomp = host_tools(libraries = [":libgomp.so.1"])
paddle_home = ask_python("paddle-home", "paddle.__path__[0]", imports = "paddle", tools = [paddle, gomp])

# The compilers for each device. CUDA is the machine's, or a pinned one if it is forced and the machine has none.
cxx = builds[0].tools[1] if builds else host_tools("cc", "c++")
compilers = {} if only_cuda and not only_cpu else {"cpu": [cxx]}
if not only_cpu:
    cuda = find_cuda(architectures = architectures)
    if not cuda and (force_cuda or only_cuda):
        cuda = cuda_tools(version = "12.9", architectures = architectures)
    if cuda:
        compilers["cuda"] = cuda + [cxx]

def openmp_flags(device):
    code = "#include <omp.h>\nint main() { return omp_get_max_threads() < 1; }"
    if probe("openmp-" + device, code, language = "c++", flags = "-fopenmp", tools = compilers[device]):
        return ["-fopenmp"]
    warn("the compiler has no OpenMP, so the %s extensions use one core" % device)
    return []

def extension(op, device):
    # A cuda extension takes tensors on the processor too, so it has both twins.
    twins = [f"{twin}/{op}_{twin}.*" for twin in ("cpu", device)]
    openmp = openmp_flags(device)
    return shared_library(
        name = f"{op}-{device}",
        file = f"_{op}_{device}.so",
        src = source("csrc", include = [op + ".cpp", "*.h"] + twins),
        tools = [compilers[device], paddle],
        includes = [".", paddle_home + "/include", paddle_home + "/include/third_party"],
        defines = {"PADDLE_WITH_CUDA": device == "cuda"},
        flags = ["-std=c++17"] + openmp,
        cuda_flags = nvcc_flags.split() if device == "cuda" else [],
        link_flags = [f"-L{paddle_home}/base", "-Wl,--no-as-needed", "-l:libpaddle.so"] + openmp,
        run_paths = "$ORIGIN/../paddle/base",
    )

ops = [file.removesuffix(".cpp") for file in files(source("csrc", include = ["*.cpp"]))]
package = source("paddle_ops")

built = wheel(
    name = "wheel",
    version = match(r'^__version__ = "(.+)"', read(package, "__init__.py"))[0],
    contents = {"paddle_ops": [package] + [extension(op, device) for op in ops for device in compilers]},
    external = ["libpaddle.so"],
    manylinux = "2_28" if builds else None,
)

# The one wheel serves every Python, so it passes from check to check.
default = built
for end, python in pythons.items():
    default = check_wheel(
        name = "check" + end,
        wheel = default,
        src = source("check_paddle_ops.py"),
        python = python,
        tools = gomp,
        script = "python check_paddle_ops.py",
    )
