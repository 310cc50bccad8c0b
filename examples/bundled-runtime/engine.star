"""A runtime whose options choose the vendors' libraries and headers that its wheel holds."""

version = option("version", "1.4.0", env = "RUNTIME_VERSION")
with_onednn = option("onednn", True, env = "WITH_ONEDNN")
with_mkl = option("mkl", False, env = "WITH_MKL")
with_rocm = option("rocm", False, env = "WITH_ROCM")
with_gpu = option("gpu", False, env = "WITH_GPU")
cuda_release = option("cuda", "12.9", choices = ["12.9", "13.2"], help = "the nvcc to pin, with `gpu`")
cudnn_root = option("cudnn", "", env = "CUDNN_ROOT", help = "the cuDNN whose version is recorded, with `gpu`")
builds = python_builds(option("builds", [], help = "release it for these Pythons, such as cp312-*"))

# By nvcc's major version: NVIDIA's wheels, and the folder that each installs into.
NVIDIA = {
    "12": {"nvidia-cuda-runtime-cu12": "cuda_runtime", "nvidia-cuda-nvrtc-cu12": "cuda_nvrtc"},
    "13": {"nvidia-cuda-runtime": "cu13", "nvidia-cuda-nvrtc": "cu13"},
}

cc = builds[0].tools[1] if builds else host_tools("cc")
backends, lib, include, requires = [], [], [source("include", include = ["*.h"])], []

def backend(name, tools = cc, **arguments):
    backends.append(name)
    src = [source("src/%s.c" % name), source("include/runtime.h")]
    lib.append(shared_library("backend-" + name, src, tools = tools, **arguments))

def vendor_backend(name, conda, headers, link, loads = []):
    """Ships these headers and libraries of conda packages. The wheel adds the libraries that those link to."""
    paths = ["include/" + it for it in headers] + ["lib/" + it for it in [link] + loads]
    packages = pinned_tools(name + "-packages", conda = conda)
    vendor = derivation(name, tools = packages, script = "cd $CONDA_PREFIX; cp -RL --parents %s $out" % " ".join(paths))
    lib.append(pick(vendor, "lib"))
    include.append(pick(vendor, "include"))
    backend(name, inputs = {"VENDOR": vendor}, includes = "$VENDOR/include", link_flags = "$VENDOR/lib/" + link)

backend("plain")

# Later builds of oneDNN and ROCr need a newer libstdc++, which would make the tag manylinux_2_39.
if with_onednn:
    vendor_backend("onednn", ["onednn=2.3"], headers = ["oneapi/dnnl"], link = "libdnnl.so.2")
if with_rocm:
    vendor_backend("rocm", ["rocr-runtime=6.0", "libnuma"], headers = ["hsa"], link = "libhsa-runtime64.so.1")
if with_mkl:
    # libmkl_rt opens these with dlopen. `def` has the kernels for any processor; add `avx2` and `avx512` for speed.
    parts = ["libmkl_%s.so.2" % part for part in ["core", "intel_lp64", "sequential", "def"]]
    vendor_backend("mkl", ["mkl=2025.3", "mkl-include=2025.3"], ["mkl*.h"], link = "libmkl_rt.so.2", loads = parts)

nvcc, cudnn, check = None, None, "check"
if with_gpu:
    cuda = cuda_tools("cuda-" + cuda_release, cuda_release, conda = ["cuda-nvrtc-dev"])
    nvcc = cuda_version(cuda)
    cuda_major, cuda_minor = nvcc.split(".")[:2]
    run_paths = ["$ORIGIN/../../nvidia/%s/lib" % folder for folder in NVIDIA[cuda_major].values()]
    backend("gpu", tools = cuda, libraries = ["cudart", "nvrtc"], run_paths = run_paths)
    include.append(source("include", include = ["*.cuh"]))
    requires = ["%s~=%s.%s" % (name, cuda_major, cuda_minor) for name in NVIDIA[cuda_major]]

    # engine.lock pins a check's packages by its name, so each list of requirements gets one.
    check = "check-cu" + cuda_major
    if cudnn_root:
        header = read(source(cudnn_root + "/include/cudnn_version.h"))
        numbers = match(r"(?s)CUDNN_MAJOR +(\d+).*?CUDNN_MINOR +(\d+).*?CUDNN_PATCHLEVEL +(\d+)", header)
        cudnn = ".".join(numbers or fail("%s/include/cudnn_version.h names no version; is it cuDNN's?" % cudnn_root))

git = git_info()
major, minor, patch = match(r"^(\d+)\.(\d+)\.(\d+)", version) or fail("`version` is %r; write it as 1.4.0" % version)
facts = {
    "full_version": version,
    "major": int(major),
    "minor": int(minor),
    "patch": int(patch),
    "commit": git.commit if git else None,
    "is_tagged": git != None and git.tag == "v" + version and not git.dirty,
    "cuda": nvcc,
    "cudnn": cudnn,
    "backends": backends,
}
version_module = write_files("version", {"version.py": "".join(["%s = %r\n" % fact for fact in facts.items()])})

built = wheel(
    name = "wheel",
    version = version,
    requires = requires,
    external = ["libcudart.so*", "libnvrtc.so*"],
    contents = {
        "bundled_runtime": [source("python/bundled_runtime"), version_module],
        "bundled_runtime/lib": lib,
        "bundled_runtime/include": include,
    },
)

# The one wheel serves every Python, so it passes from check to check. oneDNN needs a glibc after 2.28.
default = built
pythons = {"-" + it.identifier: [it.tools[0], pinned_tools("glibc", conda = ["sysroot_linux-64=2.34"])] for it in builds}
for end, python in (pythons or {"": None}).items():
    default = check_wheel(check + end, default, python = python, src = source("check_runtime.py"), script = "python check_runtime.py")
