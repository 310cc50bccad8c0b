"""Custom MindSpore ops for Ascend chips: a vendor's ops, our kernels and generated bindings, in one wheel."""

ALL_OPS = [path.split("/")[0] for path in files(source("ops", include = "*/*_op.yaml"))]

debug = option("debug", False, env = "DEBUG_MODE")
soc = option("soc", "ascend910b", env = "SOC_VERSION", help = "The chip to compile our kernels for")
op_dirs = option("ops", ALL_OPS, env = "OP_DIRS", choices = ALL_OPS, help = "The folders of ops/ to build")
chips = option("chips", ["ascend910b", "ascend910_93"], help = "The chips to build the vendor's ops for")
gcc = option("gcc", "", env = "GCC_TOOLCHAIN", help = "A folder with another bin/g++")
local = option("prebuilt", "", env = "MS_CUSTOM_INTERNAL_KERNEL_HOME", help = "A folder in place of the download")
builds = python_builds(option("builds", [], help = "The Pythons to release it for, such as cp312-*"))
reference = option("image", "", help = "An image with the toolkit, in place of this machine's")
arch = option("arch", platform.machine, choices = ["x86_64", "aarch64"], help = "The processor of that image")

ascend = image("cann", reference, arch) if reference else sdk("ascend", env = "ASCEND_HOME_PATH", setup = "set_env.sh", required = False, search = [
    "~/Ascend/ascend-toolkit/latest", "/usr/local/Ascend/cann", "/usr/local/Ascend/ascend-toolkit/latest",
])
if reference:
    cxx = pinned_tools("beside-image", conda = ["gxx=14", "sysroot_linux-64=2.28" if arch == "x86_64" else "sysroot_linux-aarch64=2.28", "cmake", "ninja"], arch = arch)
else:
    cxx = builds[0].tools[1] if builds else host_tools(commands = {"CXX": gcc + "/bin/g++" if gcc else "g++"})
python = pinned_tools("python", pypi = ["pyyaml"])

prebuilt = source(local) if local else fetch_pypi(
    "prebuilt", unpack = True, strip = 1,
    file = "scipy_openblas32-0.3.34.481.6-py3-none-manylinux_2_27_{0}.manylinux_2_28_{0}.whl".format(arch),
    sha256 = {
        "x86_64": "39441e1d14e4606bfef29e4ba2460ac81da1f31de08b47e39944167867fb7511",
        "aarch64": "4692c659e2c4bd1546c10f481aebb256beb600d3db3e76a25393fd50e71926ff",
    }[arch],
)
mindspore = fetch_pypi(
    "mindspore", unpack = True,
    file = "mindspore-2.10.0-cp311-cp311-manylinux1_x86_64.whl",
    sha256 = "068346f4fd716a64fb7ac93a7fc029645cffa9663cec1ccb5924d355647f7f70",
)

def of_each_op(pattern):
    return [source("ops/" + op, include = pattern) for op in op_dirs]

def native_parts():
    tools = [cxx, ascend] if reference else [ascend, cxx]
    vendor = derivation(
        "vendor", src = source("third_party/recipes"), tools = tools, steps = ["ccec"],
        script = "./build.sh -c %s; output/custom_ops.run --install-path=$out" % shell_quote(";".join(chips)),
    )
    kernels = cmake(
        "kernels", src = source("ops", exclude = ["*/*.md", "*/*.yaml"]),
        inputs = {"PREBUILT": prebuilt, "HEADERS": pick(mindspore, "mindspore/include/mindspore/core/include")},
        tools = tools + ([] if reference else [host_tools("cmake", "ninja")]), steps = ["ccec"], memory_per_job = "2G",
        build_type = "Debug" if debug else "Release",
        defines = {"SOC_VERSION": soc, "OP_DIRS": op_dirs, "PREBUILT": "$PREBUILT", "MINDSPORE_HEADERS": "$HEADERS"},
    )
    docs = derivation(
        "docs", src = {".": [source("scripts/docs_to_yaml.py")] + of_each_op("*.md")}, tools = python,
        script = "python3 docs_to_yaml.py $out *.md",
    )
    generated = derivation(
        "generated", src = {"specs": of_each_op("*_op.yaml"), "docs": docs}, tools = python,
        inputs = {"GENERATOR": pick(mindspore, "mindspore/ops_generate")},
        script = "python3 $GENERATOR/gen_custom_ops.py -m _kernels -i specs -d docs -o $out",
    )
    bindings = rewrite("bindings", pick(generated, include = "*.py"), {"import _kernels": "from . import _kernels"})
    return [vendor, kernels, bindings]

git = git_info()
commit_id = write_files("commit-id", {".commit_id": (git.commit if git else "unknown") + "\n"})
contents = {"ascend_ops": [source("python/ascend_ops"), commit_id]}
if ascend:
    contents["ascend_ops"] += native_parts()
    contents["ascend_ops/prebuilt"] = pick(prebuilt, include = ["lib/*.so*", "licenses"])
else:
    warn("No Ascend toolkit was found, so the wheel has no ops. Set ASCEND_HOME_PATH to build them.")

packed = wheel("wheel", contents, version = read(source("version.txt")), requires = requirements("requirements.txt"))

def checked(name, wheel, requires = [], script = "python check_ascend_ops.py", **arguments):
    return check_wheel(
        name, wheel, script, src = source("check_ascend_ops.py"), requires = requirements("requirements/check.txt") + requires,
        tools = host_tools(libraries = [":libgomp.so.1", ":libbz2.so.1"]),  # MindSpore loads these.
        **arguments
    )

if not ascend:
    default = check_wheel("check-pure", packed, script = "python -c 'import ascend_ops'")
elif reference:
    # MindSpore is not run here, so this only loads the kernels.
    loading = "import ctypes, glob, sys; ctypes.CDLL(glob.glob(sys.prefix + '/lib/*/*/ascend_ops/lib/libkernels.so')[0])"
    base = pinned_tools("check-python", conda = ["python=3.11"], arch = arch)
    default = check_wheel("check", packed, script = "python -c " + shell_quote(loading), python = base)
elif not builds:
    inputs = {"MINDSPORE": pick(mindspore, exclude = ["mindspore/lib/plugin/{ascend,*gpu*}"])}
    default = checked("check", packed, inputs = inputs, script = "PYTHONPATH=$MINDSPORE python check_ascend_ops.py")
else:
    # The one wheel serves every Python, so it passes from check to check.
    default = packed
    for build in builds:
        default = checked("check-" + build.identifier, default, ["mindspore==2.10.0"], python = build.tools[0])
