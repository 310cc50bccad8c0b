//! Gathers what any kind of project needs, and writes its first definition.

use anyhow::Result;
use engine_core::model::Filter;
use engine_store::Store;

use super::cuda::{Cuda, use_of_cuda};
use super::evidence::{Evidence, words};
use super::{downloads, frameworks, libraries, release};

/// Programs that a build runs if it has such files, or if its scripts have such words.
const SIGNS: [(&str, &[&str], &[&str]); 11] = [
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
];

/// Crates whose build scripts run programs.
const CRATES: [(&str, &[&str]); 5] = [
    ("cc", &["c++"]),
    ("cmake", &["cmake", "make"]),
    ("openssl-src", &["perl", "make"]),
    ("pkg-config", &["pkg-config"]),
    ("tikv-jemalloc-sys", &["make"]),
];

pub struct Call {
    pub kind: &'static str,
    /// Finishes "`engine realize` builds …".
    pub what: &'static str,
    pub function: &'static str,
    pub name: &'static str,
}

pub struct Draft {
    pub kind: &'static str,
    pub text: String,
    /// Programs that the project needs and the host has not.
    pub lacking: Vec<String>,
    pub notes: Vec<String>,
}

pub struct Plan<'a> {
    evidence: &'a Evidence<'a>,
    call: Call,
    /// The text of the build files, apart from those of CMake and Meson.
    pub scripts: String,
    pub has_cmake: bool,
    pub has_meson: bool,
    /// The text of a Python project's `[build-system]`.
    pub declared: Option<String>,
    programs: Vec<String>,
    /// For what the host has not.
    conda: Vec<String>,
    /// More lines for the call.
    arguments: Vec<String>,
    notes: Vec<String>,
}

impl<'a> Plan<'a> {
    pub fn new(evidence: &'a Evidence, call: Call, scripts: String) -> Self {
        let (has_cmake, has_meson, declared, programs, conda, arguments, notes) = Default::default();
        Self { evidence, call, scripts, has_cmake, has_meson, declared, programs, conda, arguments, notes }
    }

    /// Takes those that the host has.
    pub fn want(&mut self, programs: &[&str]) {
        programs.iter().filter(|it| self.evidence.host.has_program(it)).for_each(|it| self.need(it));
    }

    pub fn need(&mut self, program: &str) {
        if !self.programs.iter().any(|it| it == program) {
            self.programs.push(program.to_owned());
        }
    }

    pub fn argument(&mut self, line: &str) {
        self.arguments.push(line.to_owned());
    }

    pub fn rust(&mut self) {
        match self.evidence.host.has_program("cargo") {
            true => self.need("cargo"),
            false => self.conda.push("rust".to_owned()),
        }
        let crates = self.evidence.scripts(&["Cargo.lock", "Cargo.toml"]);
        let has = |name: &str| {
            crates.contains(&format!("name = \"{name}\"")) || crates.contains(&format!("\n{name} ="))
        };
        CRATES.iter().filter(|(name, _)| has(name)).for_each(|(_, programs)| self.want(programs));
    }

    pub fn all_scripts(&self) -> String {
        let of =
            |is_used: bool, endings| if is_used { self.evidence.scripts(endings) } else { String::new() };
        self.scripts.clone()
            + &of(self.has_cmake, &["CMakeLists.txt", ".cmake"])
            + &of(self.has_meson, &["meson.build"])
    }

    pub fn finish(mut self, store: &Store) -> Result<Draft> {
        let (evidence, scripts) = (self.evidence, self.all_scripts());
        let said = words(&scripts);
        for (program, extensions, signs) in SIGNS {
            if evidence.has_kind(extensions) || signs.iter().any(|sign| said.contains(*sign)) {
                self.want(&[program]);
            }
        }
        let configs = libraries::config_programs(evidence, &scripts);
        configs.iter().for_each(|program| self.need(program));
        let mut libraries = libraries::of_the_host(store, evidence, &scripts, &configs)?;
        let downloads = downloads::spelt_out(evidence, &self.scripts, self.has_cmake, self.has_meson);
        downloads.programs.iter().for_each(|program| self.need(program));

        let all_libraries = libraries.clone();
        let mut tools = self.pinned_tools(&scripts, &mut libraries);
        let has_cuda = tools.iter().any(|it| it.starts_with("cuda_tools"));
        if !self.programs.is_empty() {
            let libraries =
                (!libraries.is_empty()).then(|| format!(", libraries = [{}]", strings(&libraries)));
            tools.push(format!("host_tools({}{})", strings(&self.programs), libraries.unwrap_or_default()));
        }
        let leftovers = evidence.survey.leftovers.iter().filter_map(|folder| folder.to_str());
        let leftovers: Vec<_> = leftovers.map(Filter::pattern).collect();
        let exclude = (!leftovers.is_empty()).then(|| format!(", exclude = [{}]", strings(&leftovers)));
        let Call { kind, what, function, name } = self.call;
        let mut lines = vec![
            format!("name = \"{name}\","),
            format!("src = source(\".\"{}),", exclude.unwrap_or_default()),
            "# The build sees only these tools. For a library of this machine, give host_tools `libraries = [\"z\"]`.".into(),
            format!("tools = [{}],", tools.join(", ")),
        ];
        if !downloads.prefixes.is_empty() {
            let prefixes: Vec<_> = downloads.prefixes.iter().map(ToString::to_string).collect();
            lines.push(
                "# engine fetches what the build asks for under these addresses, and pins it in engine.lock."
                    .into(),
            );
            lines.push(format!("downloads = [{}],", strings(&prefixes)));
        }
        lines.append(&mut self.arguments);
        let mut text = format!(
            "# `engine realize` builds {what},\n# in a sandbox with no network, and links `result` to it.\n\
             default = {function}(\n    {}\n)\n",
            lines.join("\n    ")
        );
        if self.declared.is_some() {
            text += &self.release(&lines, &all_libraries, has_cuda);
        }
        self.programs.retain(|program| !evidence.host.has_program(program));
        Ok(Draft { kind, text, lacking: self.programs, notes: self.notes })
    }

    /// `lines` are those of `default`.
    fn release(&self, lines: &[String], libraries: &[String], has_cuda: bool) -> String {
        let (mut conda, unknown) = release::packages(&self.programs, libraries);
        let (python, others): (Vec<_>, Vec<_>) =
            self.conda.iter().partition(|it| it.split('=').next() == Some("python"));
        conda.extend(others.into_iter().cloned());
        let is_shared =
            |line: &&String| ["src", "downloads", "requires", "env"].iter().any(|it| line.starts_with(it));
        let mut own = vec!["name = \"release\",".to_owned()];
        own.extend(lines.iter().filter(is_shared).cloned());
        own.extend(has_cuda.then(|| "tools = [cuda_tools()],".to_owned()));
        own.extend((!conda.is_empty()).then(|| format!("conda = [{}],", strings(&conda))));
        // A framework is not made for every Python.
        let versions = python.iter().filter_map(|it| it.split_once('='));
        own.extend(versions.map(|(_, it)| format!("builds = [\"cp{}-*\"],", it.replace('.', ""))));
        own.extend((!unknown.is_empty()).then(|| {
            format!("# If it needs {}, add conda-forge's packages to `conda`.", unknown.join(", "))
        }));
        let call = match &own[..] {
            [name, src] => format!("{name} {}", src.trim_end_matches(',')),
            all => format!("\n    {}\n", all.join("\n    ")),
        };
        format!(
            "\n# `engine realize release --out dist` builds and tests a wheel for each Python, and the sdist, with\n\
             # pinned tools alone. It follows [tool.cibuildwheel] in pyproject.toml.\nrelease = python_release({call})\n"
        )
    }

    /// Gives the tools that come from conda. What those bring is taken out of the host's.
    fn pinned_tools(&mut self, scripts: &str, libraries: &mut Vec<String>) -> Vec<String> {
        let (evidence, mut brought) = (self.evidence, Vec::new());
        let mut cuda =
            use_of_cuda(evidence, if self.has_cmake { &self.scripts } else { scripts }, self.has_cmake);
        // Outside engine, such a script would find this machine's GPU.
        if cuda != Cuda::No
            && scripts.contains("FORCE_CUDA")
            && std::path::Path::new("/dev/nvidiactl").exists()
        {
            cuda = Cuda::Needed;
            self.argument("env = {\"FORCE_CUDA\": \"1\"},");
        }
        if cuda == Cuda::Optional {
            self.notes.push("the build leaves its CUDA kernels out; for them, put cuda_tools() in `tools` and set its own switch".into());
        }
        if let Some(declared) = self.declared.clone() {
            let requires = frameworks::undeclared(evidence, &self.scripts, &declared);
            if !requires.is_empty() {
                self.argument(&format!("requires = [{}],  # which setup.py imports", strings(&requires)));
            }
            if let Some(packages) =
                frameworks::torch(evidence, &self.scripts, &declared, cuda == Cuda::Needed)
            {
                self.conda.extend(packages);
                self.conda.extend(
                    ["gxx=13", "ninja"].map(str::to_owned).into_iter().filter(|_| cuda != Cuda::Needed),
                );
                brought.extend(["cc", "c++", "ninja", "python3"]);
            }
        }
        if cuda == Cuda::Needed {
            brought.extend(["cc", "c++", "cmake", "ninja"]);
        }
        self.programs.retain(|program| !brought.contains(&program.as_str()));
        if !brought.is_empty() && !libraries.is_empty() {
            let names = std::mem::take(libraries).join(", ");
            self.notes.push(format!("a pinned compiler sees no library of this machine; if the build needs {names}, add that to `conda`"));
        }
        let conda = format!("conda = [{}]", strings(&self.conda));
        match (cuda, self.conda.is_empty()) {
            (Cuda::Needed, is_empty) => vec![format!("cuda_tools({})", if is_empty { "" } else { &conda })],
            (_, false) => vec![format!("pinned_tools(\"tools\", {conda})")],
            (_, true) => Vec::new(),
        }
    }
}

/// Starlark reads JSON's strings.
fn strings(texts: &[impl AsRef<str>]) -> String {
    texts.iter().map(|text| serde_json::Value::from(text.as_ref()).to_string()).collect::<Vec<_>>().join(", ")
}
