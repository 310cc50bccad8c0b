//! Reads and evaluates Starlark files: the user's, and those of the standard library.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use engine_base::{Origin, problem, text};
use starlark::environment::{FrozenModule, Globals, GlobalsBuilder, LibraryExtension, Module};
use starlark::eval::{Evaluator, ReturnFileLoader};
use starlark::syntax::{AstModule, Dialect};

use crate::context::Context;
use crate::limits::{self, MAX_HEAP};
use crate::{builtins, diagnostics};

const MAX_FILE_SIZE: u64 = 16 << 20;

/// Each file of the standard library, and the names that it gives. A file may use those above it.
pub(crate) const STD: &[(&str, &str, &[&str])] = &[
    ("shell", include_str!("../std/shell.star"), &["shell_quote", "shell_expand"]),
    ("text", include_str!("../std/text.star"), &["write_files", "rewrite"]),
    ("ask_python", include_str!("../std/ask_python.star"), &["ask_python"]),
    ("library", include_str!("../std/library.star"), &["shared_library", "python_extension"]),
    ("cython", include_str!("../std/cython.star"), &["cythonize"]),
    ("check_wheel", include_str!("../std/check_wheel.star"), &["check_wheel"]),
    ("cmake", include_str!("../std/cmake.star"), &["cmake"]),
    ("make", include_str!("../std/make.star"), &["make_project"]),
    (
        "python_project",
        // One module, since the second file uses private functions of the first.
        concat!(include_str!("../std/python_project.star"), include_str!("../std/python_release.star")),
        &["python_project", "python_release", "python_builds"],
    ),
    ("probe", include_str!("../std/probe.star"), &["probe", "first_flags"]),
    ("cuda_architectures", include_str!("../std/cuda_architectures.star"), &["cuda_architectures"]),
    ("cuda", include_str!("../std/cuda.star"), &["cuda_tools", "find_cuda", "cuda_version"]),
];

pub(crate) static GLOBALS: LazyLock<Globals> = LazyLock::new(|| {
    use LibraryExtension::{Filter, Json, Map, Partial, StructType};
    GlobalsBuilder::extended_by(&[StructType, Map, Filter, Partial, Json]).with(builtins::register).build()
});

impl Context<'_> {
    /// Evaluates one of the user's files, once however often it is loaded.
    pub fn load(&self, path: &Path) -> Result<FrozenModule> {
        let real =
            path.canonicalize().map_err(|error| problem!("cannot open {}: {error}", self.shown(path)))?;
        // Paths in a linked file start where the link is, not where its target is.
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let path = folder.zip(path.file_name()).map_or(real, |(folder, name)| folder.join(name));
        let name = self.shown(&path);
        self.once(path.clone(), || {
            if path.metadata()?.len() > MAX_FILE_SIZE {
                bail!(problem!("{name} is larger than the 16 MiB that a definition may have"));
            }
            let file: Arc<str> = name.as_str().into();
            let root = self.files.borrow().values().next().map_or(file.clone(), |first| first.root.clone());
            let origin = Origin { file, path: Arc::new(path.clone()), line: 0, root };
            self.files.borrow_mut().insert(name.clone(), origin);
            self.evaluate(&name, text::read(&path)?, path.parent(), STD.len())
        })
    }

    pub fn load_text(&self, origin: Origin, text: String) -> Result<FrozenModule> {
        let name = origin.file.to_string();
        self.files.borrow_mut().insert(name.clone(), origin);
        self.evaluate(&name, text, None, STD.len())
    }

    fn once(&self, path: PathBuf, evaluate: impl FnOnce() -> Result<FrozenModule>) -> Result<FrozenModule> {
        match self.modules.borrow().get(&path) {
            Some(Some(module)) => return Ok(module.clone()),
            Some(None) => bail!(
                problem!("{} loads itself", self.shown(&path)).hint("move what both files need into a third")
            ),
            None => {}
        }
        self.modules.borrow_mut().insert(path.clone(), None);
        let module = evaluate()?;
        self.modules.borrow_mut().insert(path, Some(module.clone()));
        Ok(module)
    }

    /// The code can use the first `visible` files of the standard library.
    fn evaluate(
        &self,
        name: &str,
        code: String,
        folder: Option<&Path>,
        visible: usize,
    ) -> Result<FrozenModule> {
        // Evaluating all of the library would take longer than a whole run that builds nothing.
        let mut library = Vec::new();
        for (rank, (file, text, names)) in STD[..visible].iter().enumerate() {
            if names.iter().any(|name| code.contains(name)) {
                let name = format!("<std>/{file}.star");
                let known = self.memory.library.borrow().get(&name).cloned();
                let module =
                    known.map_or_else(|| self.evaluate(&name, (*text).to_owned(), None, rank), Ok)?;
                self.memory.library.borrow_mut().insert(name, module.clone());
                library.push(module);
            }
        }
        let dialect = Dialect { enable_f_strings: true, ..Dialect::Extended };
        folder.map_or(Ok(()), |_| limits::check_nesting(name, &code, &dialect))?;
        let ast = AstModule::parse(name, code, &dialect)
            .map_err(|error| diagnostics::explain(self, name, error))?;

        let mut loaded = Vec::new();
        for load in ast.loads() {
            let module = self.load(&folder.unwrap_or(Path::new("/")).join(load.module_id));
            let module = module.map_err(|error| diagnostics::place(self, error, &load.span))?;
            loaded.push((load.module_id.to_owned(), module));
        }
        let modules: HashMap<_, _> = loaded.iter().map(|(name, module)| (name.as_str(), module)).collect();
        let loader = ReturnFileLoader { modules: &modules };

        Module::with_temp_heap(|module| {
            library.iter().for_each(|file| module.import_public_symbols(file));
            {
                let mut eval = Evaluator::new(&module);
                eval.extra = Some(self);
                eval.set_loader(&loader);
                eval.set_max_heap_size(MAX_HEAP)?;
                eval.set_check_cancelled(Box::new(|| {
                    self.is_overdue() || self.reader.inputs.cancel.is_set()
                }));
                let result = limits::counting(Some(name), || eval.eval_module(ast, &GLOBALS));
                self.check_deferred()?;
                result.map_err(|error| diagnostics::explain(self, name, error))?;
            }
            module.freeze().map_err(|error| diagnostics::explain(self, name, error.into()))
        })
    }

    /// Relative to the current folder, where that is short.
    fn shown(&self, path: &Path) -> String {
        let mut near = self.reader.inputs.host.folder().ancestors().take(3).enumerate();
        let relative = near.find_map(|(up, base)| {
            Some(("../".repeat(up), path.strip_prefix(base).ok().filter(|_| base != "/")?))
        });
        relative.map_or_else(|| path.display().to_string(), |(up, rest)| format!("{up}{}", rest.display()))
    }
}
