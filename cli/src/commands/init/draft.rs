//! Tells each kind of project, and what its own kind of build needs.

use super::evidence::{Evidence, words};
use super::plan::{Call, Plan};

const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];

const MESON: &str = r#"script = """
        meson setup /tmp/build --prefix "$out" --libdir lib --buildtype release
        meson install -C /tmp/build
    ""","#;
const CARGO: &str = r#"script = """
        cargo build --release
        find target/release -maxdepth 1 -type f \\( -name '*.so' -o -name '*.a' -o -name '*.rlib' \\) -exec install -D -t "$out/lib" {} +
        find target/release -maxdepth 1 -type f -executable ! -name '*.so' -exec install -D -t "$out/bin" {} +
    ""","#;

pub fn plan<'a>(evidence: &'a Evidence) -> Option<Plan<'a>> {
    let has_table = |file, tables: &[&str]| {
        evidence.text(file).lines().any(|line| tables.iter().any(|it| line.trim_start().starts_with(it)))
    };
    // A C project may have a pyproject.toml or a setup.cfg just for its linters.
    let is_package = evidence.has(&["setup.py"])
        || has_table("pyproject.toml", &["[project]", "[build-system]", "[tool.poetry]"])
        || has_table("setup.cfg", &["[metadata]"]);
    Some(match () {
        _ if is_package => python(evidence),
        _ if evidence.has(&["CMakeLists.txt"]) => cmake(evidence),
        _ if evidence.has(&["configure", "configure.ac", "configure.in"]) => autotools(evidence),
        _ if evidence.has(&["meson.build"]) => meson(evidence),
        _ if evidence.has(&["Cargo.toml"]) => cargo(evidence),
        _ if evidence.has(&MAKEFILES) => make(evidence),
        _ if evidence.has(&["pyproject.toml", "setup.cfg"]) => python(evidence),
        _ => return None,
    })
}

fn python<'a>(evidence: &'a Evidence) -> Plan<'a> {
    let call = Call {
        kind: "a Python project",
        what: "a wheel of this project",
        function: "python_project",
        name: "wheel",
    };
    let table = evidence.text("pyproject.toml").parse::<toml::Table>().unwrap_or_default();
    let system = table.get("build-system").map(ToString::to_string).unwrap_or_default();
    let tools =
        table.get("tool").and_then(|it| it.get("scikit-build")).map(ToString::to_string).unwrap_or_default();
    let mut plan = Plan::new(evidence, call, format!("{system}\n{tools}\n{}", evidence.python_scripts()));
    plan.want(&["cc", "c++"]);
    plan.need("python3");
    let said = words(&plan.scripts);
    let says = |any: &[&str]| any.iter().any(|word| said.contains(*word));
    plan.has_meson = says(&["mesonpy", "meson-python"]);
    plan.has_cmake = says(&["scikit-build-core", "scikit_build_core", "scikit-build", "py-build-cmake"])
        || (says(&["cmake"]) && evidence.holds("CMakeLists.txt"));
    let configures = !plan.has_cmake && !plan.has_meson && evidence.holds("configure");
    // A Makefile alone may only hold shortcuts for developers. A `configure` may be in a download.
    let has_rules = plan.scripts.contains("./configure") || MAKEFILES.iter().any(|name| evidence.holds(name));
    let makes = says(&["make"]) && has_rules;
    if says(&["autoreconf", "autogen"]) && evidence.holds("configure.ac") {
        plan.want(&["autoreconf", "make"]);
    }
    if configures || makes || (plan.has_cmake && evidence.has(&["setup.py"])) {
        plan.want(&["make"]);
    }
    // These two back ends bring their own CMake and ninja where the host has none.
    if plan.has_cmake {
        plan.want(&["cmake", "ninja"]);
    }
    if plan.has_meson {
        plan.want(&["ninja", "pkg-config"]);
    }
    if says(&["cargo", "maturin", "setuptools-rust", "setuptools_rust"]) && evidence.holds("Cargo.toml") {
        plan.rust();
    }
    plan.declared = Some(system);
    plan.argument(
        "# Build requirements come from the project, and are pinned in engine.lock; commit that file.",
    );
    plan
}

fn cmake<'a>(evidence: &'a Evidence) -> Plan<'a> {
    let call =
        Call { kind: "a CMake project", what: "this CMake project", function: "cmake", name: "package" };
    let mut plan = Plan::new(evidence, call, String::new());
    plan.has_cmake = true;
    plan.need("cc");
    plan.want(&["c++"]);
    plan.need("cmake");
    plan.need(if evidence.host.has_program("ninja") { "ninja" } else { "make" });
    plan.argument("defines = {},  # as for -D: {\"BUILD_SHARED_LIBS\": True}");
    // CMake's own cmake_install.cmake, left from a build in place, has only `file(INSTALL`.
    let installs = |line: &str| {
        line.trim_start().strip_prefix("install").is_some_and(|rest| rest.trim_start().starts_with('('))
    };
    if !plan.all_scripts().to_lowercase().lines().any(installs) {
        plan.argument("install = False,  # there is no install() rule, so the output is the build folder");
    }
    plan
}

fn meson<'a>(evidence: &'a Evidence) -> Plan<'a> {
    let call = Call {
        kind: "a Meson project",
        what: "and installs this project",
        function: "derivation",
        name: "package",
    };
    let mut plan = Plan::new(evidence, call, String::new());
    plan.has_meson = true;
    plan.need("cc");
    plan.want(&["c++", "pkg-config"]);
    plan.need("meson");
    plan.need("ninja");
    plan.argument(MESON);
    plan
}

fn cargo<'a>(evidence: &'a Evidence) -> Plan<'a> {
    let what = "this project's programs and libraries";
    let mut plan = Plan::new(
        evidence,
        Call { kind: "a cargo project", what, function: "derivation", name: "package" },
        String::new(),
    );
    plan.need("cc");
    plan.rust();
    plan.argument(CARGO);
    plan
}

fn autotools<'a>(evidence: &'a Evidence) -> Plan<'a> {
    let (kind, what) = ("a project with a configure script", "and installs this project");
    let mut plan = with_make(evidence, kind, what, &["configure.ac", "configure.in", "Makefile.am"]);
    // With that cache, the user makes `configure` themselves, and an edit to configure.ac must count.
    let generates = evidence.host.folder().join("autom4te.cache").is_dir()
        && evidence.has(&["configure.ac", "configure.in"])
        && evidence.host.has_program("autoreconf");
    if generates || !evidence.has(&["configure"]) {
        plan.need("autoreconf");
        plan.argument("autoreconf = True,  # makes `configure` first");
    }
    plan.argument("configure = [],  # arguments of ./configure: [\"--disable-static\"]");
    plan
}

fn make<'a>(evidence: &'a Evidence) -> Plan<'a> {
    let what = "what `make install` installs or, with no such target, what `make` makes";
    let mut plan = with_make(evidence, "a make project", what, &["akefile", ".mk"]);
    plan.argument("flags = [],  # for make: [\"CFLAGS=-O2\"]");
    plan
}

fn with_make<'a>(
    evidence: &'a Evidence,
    kind: &'static str,
    what: &'static str,
    endings: &[&str],
) -> Plan<'a> {
    let mut plan = Plan::new(
        evidence,
        Call { kind, what, function: "make_project", name: "package" },
        evidence.scripts(endings),
    );
    plan.want(&["cc", "c++"]);
    plan.need("make");
    let said = words(&plan.scripts);
    plan.want(&Vec::from_iter(["clang", "clang++"].into_iter().filter(|it| said.contains(*it))));
    if said.contains("cargo") && evidence.holds("Cargo.toml") {
        plan.rust();
    }
    plan
}
