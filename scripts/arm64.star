"""engine's wheel and its tests for aarch64, with no optimisation. `scripts/arm64` runs them."""

rust = option("rust", "1.94", help = "A version of which conda-forge has the library for aarch64")
tools = pinned_tools("tools", conda = ["rust=" + rust, "gcc", "sysroot_linux-aarch64=2.28", "python=3.12"], arch = "aarch64")
crates = ["Cargo.*", "README.md", "pyproject.toml", "cli", "defs", "engine", "store", "tests/*.*", "tests/src"]

default = derivation("built", src = source(option("repository", "."), include = crates), tools = tools, script = """
    cargo build --locked --ignore-rust-version --bin engine
    cargo test --locked --ignore-rust-version --no-run -p engine-tests
    built=target/$CARGO_BUILD_TARGET/debug
    strip -o $out/engine-tests $(find $built/deps -name 'engine_tests-*' -executable)
    PYTHONPATH=cli/python python3 -c "import distribution; distribution.build_wheel('$out', {'binary': '$built/engine'})"
""")
