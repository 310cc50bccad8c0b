"""A Python package with C++ kernels: openblas and blosc -> kernels, and bindings, -> wheel."""

cc = host_tools("cc", "c++", "cmake", "ninja")
python = host_tools("python3")

# 1. A prebuilt library.
OPENBLAS_SHA256 = {
    "x86_64": "39441e1d14e4606bfef29e4ba2460ac81da1f31de08b47e39944167867fb7511",
    "aarch64": "4692c659e2c4bd1546c10f481aebb256beb600d3db3e76a25393fd50e71926ff",
}

openblas = fetch_pypi(
    name = "openblas",
    file = "scipy_openblas32-0.3.34.481.6-py3-none-manylinux_2_27_{0}.manylinux_2_28_{0}.whl".format(platform.machine),
    sha256 = OPENBLAS_SHA256[platform.machine],
    unpack = True,
)

# 2. Someone else's recipe, run as it is.
blosc_sdist = fetch_pypi(
    name = "blosc-sdist",
    file = "blosc-1.11.4.tar.gz",
    sha256 = "e0b312d9554d3aea93c75af4ad70dfa8b815ef4fe2b658c313b2f27ed0f41d37",
    unpack = True,
    strip = 1,
)

blosc = cmake(
    name = "blosc",
    src = pick(blosc_sdist, "blosc/c-blosc"),
    tools = [cc],
    defines = {
        "BUILD_BENCHMARKS": "OFF",
        "BUILD_FUZZERS": "OFF",
        "BUILD_STATIC": "OFF",
        "BUILD_TESTS": "OFF",
        # The kernels use LZ4 alone.
        "DEACTIVATE_ZLIB": "ON",
        "DEACTIVATE_ZSTD": "ON",
        "CMAKE_INSTALL_LIBDIR": "lib",
    },
)

# 3. Our kernels, which link to both. The specs are left out, so editing one compiles nothing.
kernels = cmake(
    name = "kernels",
    src = source("ops", exclude = ["*.yaml"]),
    inputs = {"OPENBLAS": pick(openblas, "scipy_openblas32"), "BLOSC": blosc},
    tools = [cc],
    defines = {"CMAKE_PREFIX_PATH": "$OPENBLAS;$BLOSC"},
)

# 4. Python bindings, generated from the specs. A stage sees no installed package, so PyYAML is an input.
pyyaml = fetch_pypi(
    name = "pyyaml",
    file = "pyyaml-6.0.3.tar.gz",
    sha256 = "d76623373421df22fb4cf8817020cbb7ef15c725b9d5e45f17e189bfc384190f",
    unpack = True,
    strip = 1,
)

bindings = derivation(
    name = "bindings",
    src = source("codegen"),
    inputs = {"SPECS": source("ops", include = ["*.yaml"]), "PYYAML": pick(pyyaml, "lib")},
    tools = [python],
    script = "PYTHONPATH=$PYYAML python3 generate.py $SPECS $out/ops.py",
)

# 5. The wheel, with the licences of the libraries that it bundles.
default = wheel(
    name = "wheel",
    contents = {
        "five_stages": [source("python/five_stages"), bindings],
        "five_stages/lib": pick(kernels, "lib"),
        "five_stages/licenses/blosc": pick(blosc_sdist, "blosc/c-blosc", include = ["LICENSE.txt", "LICENSES/*"]),
        "five_stages/licenses/openblas": pick(openblas, "scipy_openblas32-0.3.34.481.6.dist-info/licenses"),
    },
)
