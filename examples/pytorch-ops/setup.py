"""An extension as PyTorch's own guide writes one. It knows nothing of engine."""

import torch  # type: ignore[import-not-found]
from setuptools import setup  # type: ignore[import-untyped, unused-ignore]
from torch.utils import cpp_extension  # type: ignore[import-not-found]

if torch.version.cuda and cpp_extension.CUDA_HOME:
    extension = cpp_extension.CUDAExtension("pytorch_ops._C", ["csrc/ops.cpp", "csrc/muladd.cu"])
else:
    extension = cpp_extension.CppExtension("pytorch_ops._C", ["csrc/ops.cpp"])

setup(
    name="pytorch-ops",
    version="1.0",
    packages=["pytorch_ops"],
    # An extension works only with the minor version of PyTorch that it was built for.
    install_requires=["torch=={}.{}.*".format(*torch.__version__.split("."))],
    ext_modules=[extension],
    cmdclass={"build_ext": cpp_extension.BuildExtension},
)
