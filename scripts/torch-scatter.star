"""The definition for `scripts/torch-scatter`."""

sdist = fetch_pypi(
    name = "sdist",
    file = "torch_scatter-2.1.2.tar.gz",
    sha256 = "69b3aa435f2424ac6a1bfb6ff702da6eb73b33ca0db38fb26989c74159258e47",
    unpack = True,
    strip = 1,
)
release = fetch(
    name = "release",
    url = option("debian", "") + "/pool/main/p/pytorch-scatter/pytorch-scatter_2.1.2.orig.tar.gz",
    sha256 = "6f375dbc9cfe03f330aa29ea553e9c7432e9b040d039b041f08bf05df1a8bf37",
    unpack = True,
    strip = 1,
)

torch = pinned_tools("torch", conda = ["python=3.13", "pytorch=2.10=*cpu*", "gxx=13"])
built = python_project(name = "wheel", src = sdist, tools = [torch], manylinux = "2_28")
checked = check_wheel(name = "check", wheel = built, python = torch, src = pick(release, "test"), requires = ["pytest"], script = "pytest -q")

cuda = cuda_tools(version = "12.9", architectures = "8.0", conda = [
    "python=3.13",
    "pytorch=2.10=*cuda*",
    # PyTorch's headers include theirs.
    "libcublas-dev",
    "libcusolver-dev",
    "libcusparse-dev",
])

# The flags that PyTorch gives nvcc for any extension.
flags = """
import sysconfig, torch.utils.cpp_extension as it
print(*it.COMMON_NVCC_FLAGS, *["-I" + path for path in it.include_paths() + [sysconfig.get_path("include")]])
"""
kernel = derivation(name = "kernel", src = sdist, tools = cuda, script = """
    python3 -c %s > flags
    nvcc -std=c++17 -DWITH_CUDA -Icsrc $(cat flags) -c csrc/cuda/scatter_cuda.cu -o $out/scatter_cuda.o
""" % shell_quote(flags))
