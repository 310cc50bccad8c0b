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

# Reading a project's requirements installs its tools, so only the device that is asked for is defined.
if option("device", "cpu", choices = ["cpu", "cuda"], help = "what to build for") == "cuda":
    default = checked("cuda", cuda_tools(
        version = "12.9",
        architectures = option("architectures", "8.0;9.0+PTX", env = "TORCH_CUDA_ARCH_LIST"),
        conda = PYTHON + ["pytorch=2.10=*cuda*"],
    ))
else:
    default = checked("cpu", [pinned_tools("torch", conda = PYTHON + ["pytorch=2.10=*cpu*", "gxx=13"])])
