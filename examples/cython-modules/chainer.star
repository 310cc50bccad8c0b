"""Chainer 1.5.1 as it was published, with a Python and a Cython that its setup.py still runs on."""

python = pinned_tools("python36", conda = ["python=3.6.15", "pip", "gxx=13", "libxcrypt"])

def sdist(name, file, sha256):
    return fetch_pypi(name + "-sdist", file, sha256, unpack = True, strip = 1)

# This Cython has no wheel for Python 3.6, so `requires` would compile it, which takes minutes. This does not.
cython = derivation(
    name = "old-cython",
    src = sdist("cython", "Cython-0.23.4.tar.gz", "fec42fecee35d6cc02887f1eef4e4952c97402ed2800bfe41bbd9ed1a0730d8e"),
    tools = python,
    script = "python setup.py --no-cython-compile install --root=$out --install-lib=/site-packages",
)

built = python_project(
    name = "chainer",
    src = sdist("chainer", "chainer-1.5.1.tar.gz", "c1738a802ebd36bf8eef3f8bca30395a1d6e2db3037ff587b33cabc4cb9d3b6f"),
    tools = python,
    requires = ["numpy"],
    inputs = {"PYTHONPATH": pick(cython, "site-packages")},
    config_settings = {"--global-option": "--cupy-no-cuda"},
    env = {"CFLAGS": "-O1 -g0"},
)

# Where it misses a header, this setup.py leaves modules out and still succeeds. So they are counted.
default = check_wheel(
    name = "chainer-check",
    wheel = built,
    src = source("check_chainer.py"),
    requires = ["setuptools"],  # Chainer imports pkg_resources, and does not say so.
    script = "python check_chainer.py",
)
