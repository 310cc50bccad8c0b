"""A PyTorch extension from its own setup.py, for the CPU and for CUDA, with pinned tools alone."""

PYTHON = ["python=3.13", "ninja"]

def checked(device, tools):
    built = python_project(
        name = "wheel-" + device,
        src = source(".", exclude = ["README.md", "check_*.py"]),
        tools = tools,
        manylinux = "2_28",
        strip = True,
    )
    return check_wheel(
        name = "check-" + device,
        wheel = built,
        python = tools,
        src = source("check_pytorch_ops.py"),
        script = "python check_pytorch_ops.py",
        gpu = device == "cuda" and option("gpu", False, help = "run the CUDA kernel in the check"),
    )

architectures = option("architectures", "8.0;9.0+PTX", env = "TORCH_CUDA_ARCH_LIST")

if option("device", "cpu", choices = ["cpu", "cuda"], help = "what to build for") == "cuda":
    default = checked("cuda", cuda_tools(
        version = "12.9",
        architectures = architectures,
        conda = PYTHON + ["pytorch=2.10=*cuda*"],
    ))
else:
    default = checked("cpu", [pinned_tools("torch", conda = PYTHON + ["pytorch=2.10=*cpu*", "gxx=13"])])

DEVICES = {"cpu": ("cpu", []), "cu129": ("cuda129", cuda_tools("nvcc", "12.9", architectures))}

release = python_release(
    name = "release",
    src = source(".", exclude = ["README.md"]),
    builds = option("builds", ["cp313-*"], help = "the Pythons of a release"),
    test = "python -P {project}/check_pytorch_ops.py",
    conda = ["ninja"],
    strip = True,
    sdist = False,
    variants = {
        "%s.torch%s" % (label, torch): {"conda": ["pytorch=%s.*=%s*" % (torch, DEVICES[label][0])], "tools": DEVICES[label][1]}
        for torch in option("torch", ["2.8", "2.10"], help = "the versions of PyTorch in a release")
        for label in option("devices", list(DEVICES), choices = list(DEVICES), help = "the devices of a release")
    },
)
