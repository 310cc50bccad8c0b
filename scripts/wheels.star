"""engine's wheel for one processor. `scripts/wheels` builds it."""

rust = option("rust", "1.95", env = "RUST", help = "The version of Rust, from conda-forge")
profile = option("profile", "wheel", env = "PROFILE", help = "One of cargo's profiles")
crates = ["Cargo.*", "README.md", "pyproject.toml", "cli", "defs", "engine", "store", "tests/Cargo.toml", "tests/src/lib.rs"]
src = source(option("repository", "."), include = crates)
arch = option("arch", "x86_64", help = "The processor")
sysroot = {"x86_64": "sysroot_linux-64", "aarch64": "sysroot_linux-aarch64"}[arch]
tools = pinned_tools(arch + "-tools", conda = ["rust=" + rust, "gcc", sysroot + "=2.28", "python=3.12"], arch = arch)

default = derivation(arch, src = src, tools = tools, env = {"PROFILE": profile, "ARCH": arch}, script = """
    cargo build --locked --ignore-rust-version --profile $PROFILE --bin engine
    strip -o /tmp/engine $(find target -maxdepth 3 -name engine -type f)
    PYTHONPATH=cli/python python3 -c "import distribution; distribution.build_wheel('$out', {'binary': '/tmp/engine'})"
    # Its tag follows from the symbols that it uses.
    ls $out | grep -E "manylinux_2_(1[7-9]|2[0-8])_$ARCH.whl"
""")
