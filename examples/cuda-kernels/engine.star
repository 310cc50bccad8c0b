"""The same kernels for the processor and for two GPU architectures, built with pinned tools alone."""

architectures = option("architectures", "8.0;9.0+PTX", env = "CUDA_ARCHITECTURES", help = "the GPUs to compile for")

cuda = cuda_tools(version = "12.9", architectures = architectures, conda = ["cuda-cuobjdump"])

# The program that calls the kernels and checks their numbers. Both variants link this one build of it.
driver = cmake(name = "driver", src = source("driver"), tools = cuda)

def kernels(device):
    return cmake(
        name = "kernels-" + device,
        src = source(device),
        inputs = {"DRIVER": driver},
        tools = cuda,
        defines = {"CMAKE_PREFIX_PATH": "$DRIVER"},
    )

default = {device: kernels(device) for device in ["cpu", "cuda"]}

# The CUDA runtime is bundled, since the library needs it.
default["wheel"] = wheel(
    name = "wheel",
    contents = {"cuda_kernels": [source("python/cuda_kernels"), pick(default["cuda"], "lib")]},
)
