//! The first definition of each kind of project.

use super::evidence::{Evidence, words};

const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
const CMAKE_FILES: [&str; 2] = ["CMakeLists.txt", ".cmake"];

/// Programs that a build runs if it has such files, or if its scripts have such words.
const SIGNS: [(&str, &[&str], &[&str]); 12] = [
    ("gfortran", &["f", "f77", "f90", "f95", "f03", "f08", "F", "F90"], &[]),
    ("bison", &["y", "yy"], &[]),
    ("flex", &["l", "ll"], &[]),
    ("yacc", &["y"], &[]),
    ("lex", &["l"], &[]),
    ("swig", &[], &["swig", "swig_opts"]),
    ("nasm", &[], &["nasm", "asm_nasm"]),
    ("m4", &[], &["m4"]),
    ("perl", &[], &["perl"]),
    ("python3", &[], &["python", "python3", "pythoninterp", "am_path_python"]),
    ("pkg-config", &[], &["pkg-config", "pkg_config", "pkgconfig", "pkg_check_modules"]),
    ("cargo", &[], &["cargo", "maturin", "setuptools-rust", "setuptools_rust"]),
];

pub struct Draft {
    pub kind: &'static str,
    pub text: String,
    /// Programs that the project needs and the host has not.
    pub lacking: Vec<&'static str>,
}

pub fn draft(evidence: &Evidence) -> Option<Draft> {
    let has_table = |file, tables: &[&str]| {
        evidence.text(file).lines().any(|line| tables.iter().any(|it| line.trim_start().starts_with(it)))
    };
    // A C project may have a pyproject.toml or a setup.cfg just for its linters.
    let is_package = evidence.has(&["setup.py"])
        || has_table("pyproject.toml", &["[project]", "[build-system]", "[tool.poetry]"])
        || has_table("setup.cfg", &["[metadata]"]);
    let plan = Plan { evidence, programs: Vec::new(), lacking: Vec::new(), arguments: Vec::new() };
    Some(match () {
        _ if is_package => plan.python(),
        _ if evidence.has(&["CMakeLists.txt"]) => plan.cmake(),
        _ if evidence.has(&["configure", "configure.ac", "configure.in"]) => plan.autotools(),
        _ if evidence.has(&MAKEFILES) => plan.make(),
        _ if evidence.has(&["pyproject.toml", "setup.cfg"]) => plan.python(),
        _ => return None,
    })
}

struct Plan<'a> {
    evidence: &'a Evidence<'a>,
    programs: Vec<&'static str>,
    lacking: Vec<&'static str>,
    /// More lines for the call.
    arguments: Vec<&'static str>,
}

impl Plan<'_> {
    fn python(mut self) -> Draft {
        let evidence = self.evidence;
        self.want(&["cc", "c++"]);
        self.need("python3");
        let table = evidence.text("pyproject.toml").parse::<toml::Table>().unwrap_or_default();
        let system = table.get("build-system").map(ToString::to_string).unwrap_or_default();
        let mut scripts = system.to_lowercase() + &evidence.scripts(&["setup.py", "build.py"]);
        let said = words(&scripts);
        let says = |any: &[&str]| any.iter().any(|word| said.contains(word));
        let is_meson = says(&["mesonpy", "meson-python"]);
        let is_cmake = says(&["scikit-build-core", "scikit_build_core", "scikit-build", "py-build-cmake"])
            || (says(&["cmake"]) && evidence.holds("CMakeLists.txt"));
        let configures = !is_cmake && !is_meson && evidence.holds("configure");
        // A Makefile alone may only hold shortcuts for developers.
        let makes = says(&["make"]) && MAKEFILES.iter().any(|name| evidence.holds(name));
        let is_plain_cmake = is_cmake && evidence.has(&["setup.py"]);
        if says(&["autoreconf", "autogen"]) && evidence.holds("configure.ac") {
            self.want(&["autoreconf", "make"]);
        }
        if configures || makes || is_plain_cmake {
            self.want(&["make"]);
        }
        // These two back ends bring their own CMake and ninja where the host has none.
        if is_cmake {
            self.want(&["cmake", "ninja"]);
            scripts += &evidence.scripts(&CMAKE_FILES);
        }
        if is_meson {
            self.want(&["ninja", "pkg-config"]);
        }
        self.follow_signs(&scripts);
        self.arguments.push(
            "# Build requirements come from the project, and are pinned in engine.lock; commit that file.",
        );
        self.finish("a Python project", "a wheel of this project", "python_project", "wheel")
    }

    fn cmake(mut self) -> Draft {
        let scripts = self.evidence.scripts(&CMAKE_FILES);
        self.need("cc");
        self.want(&["c++"]);
        self.need("cmake");
        self.need(if self.evidence.host.has_program("ninja") { "ninja" } else { "make" });
        self.follow_signs(&scripts);
        self.arguments.push("defines = {},  # as for -D: {\"BUILD_SHARED_LIBS\": True}");
        // CMake's own cmake_install.cmake, left from a build in place, has only `file(INSTALL`.
        let installs = |line: &str| {
            line.trim_start().strip_prefix("install").is_some_and(|rest| rest.trim_start().starts_with('('))
        };
        if !scripts.lines().any(installs) {
            self.arguments
                .push("install = False,  # there is no install() rule, so the output is the build folder");
        }
        self.finish("a CMake project", "this CMake project", "cmake", "package")
    }

    fn autotools(mut self) -> Draft {
        let evidence = self.evidence;
        self.make_tools(&["configure.ac", "configure.in", "Makefile.am"]);
        // With that cache, the user makes `configure` themselves, and an edit to configure.ac must count.
        let generates = evidence.host.folder().join("autom4te.cache").is_dir()
            && evidence.has(&["configure.ac", "configure.in"])
            && evidence.host.has_program("autoreconf");
        if generates || !evidence.has(&["configure"]) {
            self.need("autoreconf");
            self.arguments.push("autoreconf = True,  # makes `configure` first");
        }
        self.arguments.push("configure = [],  # arguments of ./configure: [\"--disable-static\"]");
        let what = "and installs this project";
        self.finish("a project with a configure script", what, "make_project", "package")
    }

    fn make(mut self) -> Draft {
        self.make_tools(&["akefile", ".mk"]);
        self.arguments.push("flags = [],  # for make: [\"CFLAGS=-O2\"]");
        let what = "what `make install` installs or, with no such target, what `make` makes";
        self.finish("a make project", what, "make_project", "package")
    }

    fn make_tools(&mut self, endings: &[&str]) {
        self.want(&["cc", "c++"]);
        self.need("make");
        let scripts = self.evidence.scripts(endings);
        self.follow_signs(&scripts);
        let said = words(&scripts);
        for compiler in ["clang", "clang++"].into_iter().filter(|it| said.contains(it)) {
            self.want(&[compiler]);
        }
    }

    fn follow_signs(&mut self, scripts: &str) {
        let said = words(scripts);
        for (program, extensions, signs) in SIGNS {
            if self.evidence.has_kind(extensions) || signs.iter().any(|sign| said.contains(sign)) {
                self.want(&[program]);
            }
        }
    }

    /// Takes those that the host has.
    fn want(&mut self, programs: &[&'static str]) {
        for program in programs {
            if !self.programs.contains(program) && self.evidence.host.has_program(program) {
                self.programs.push(program);
            }
        }
    }

    fn need(&mut self, program: &'static str) {
        if !self.evidence.host.has_program(program) {
            self.lacking.push(program);
        }
        if !self.programs.contains(&program) {
            self.programs.push(program);
        }
    }

    fn finish(mut self, kind: &'static str, what: &str, function: &str, name: &str) -> Draft {
        let mut tools = Vec::new();
        let mut comment =
            "# The build sees only these programs of this machine. For a library, add `libraries = [\"z\"]`."
                .to_owned();
        if self.evidence.has_kind(&["cu"]) {
            let is_host_only = |program: &&str| !["cc", "c++", "cmake", "ninja"].contains(program);
            self.programs.retain(is_host_only);
            self.lacking.retain(is_host_only);
            tools.push("cuda_tools()".to_owned());
            comment +=
                "\n    # cuda_tools pins nvcc, a compiler that fits it, CMake and ninja in engine.lock.";
        }
        if !self.programs.is_empty() {
            tools.push(format!("host_tools({})", strings(&self.programs)));
        }
        let leftovers = self.evidence.survey.leftovers.iter().filter_map(|folder| folder.to_str());
        let leftovers: Vec<_> = leftovers.map(pattern).collect();
        let exclude = match leftovers.is_empty() {
            true => String::new(),
            false => format!(", exclude = [{}]", strings(&leftovers)),
        };
        let mut lines = vec![
            format!("name = \"{name}\","),
            format!("src = source(\".\"{exclude}),"),
            comment,
            format!("tools = [{}],", tools.join(", ")),
        ];
        lines.extend(self.arguments.iter().map(|line| line.to_string()));
        let text = format!(
            "# `engine realize` builds {what},\n# in a sandbox with no network, and links `result` to it.\n\
             default = {function}(\n    {}\n)\n",
            lines.join("\n    ")
        );
        Draft { kind, text, lacking: self.lacking }
    }
}

/// Starlark reads JSON's strings.
fn strings(texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| serde_json::Value::from(text.as_ref()).to_string()).collect::<Vec<_>>().join(", ")
}

/// The pattern that matches this path alone.
fn pattern(path: &str) -> String {
    path.chars().map(|c| if "*?[]{}\\".contains(c) { format!("[{c}]") } else { c.into() }).collect()
}
