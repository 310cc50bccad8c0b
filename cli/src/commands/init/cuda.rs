//! Whether a build would use a CUDA toolkit. That is a download of gigabytes, so a `.cu` file alone is no reason.

use super::cmake::certain_commands;
use super::evidence::{Evidence, pattern};

#[derive(Clone, Copy, PartialEq)]
pub enum Cuda {
    No,
    /// The project has kernels, and leaves them out unless it is told otherwise or finds a toolkit.
    Optional,
    Needed,
}

const HEADERS: [&str; 3] = ["cuda.h", "cuda_runtime.h", "cuda_runtime_api.h"];

/// How a script asks whether it should use CUDA at all.
const CHOICE: &str = r#"(?i)cuda\.is_available|(?:with|use|enable|no|have|has)[_-]cuda|which\(["']nvcc|(?:which|command -v) nvcc|required *: *false"#;

/// `scripts` is the text of the build files, apart from CMake's. `has_cmake` says that those decide.
pub fn use_of_cuda(evidence: &Evidence, scripts: &str, has_cmake: bool) -> Cuda {
    // Many a script imports what it never uses.
    let code = pattern(r"(?m)^[ \t]*from +\S+ +import *(?:\([^)]*\)|.*)").replace_all(scripts, "");
    let says = |text: &str| pattern(text).is_match(&code);
    let has_kernels = evidence.has_kind(&["cu"]);
    let includes = HEADERS.iter().any(|it| evidence.headers.get(*it) == Some(&true));
    let is_needed = if has_cmake {
        let asks = pattern(
            r"^(?:project\(\S+ (?:.* )?cuda[ )]|enable_language\(.*cuda|find_package\(cuda\w* .*required)",
        );
        certain_commands(evidence, scripts).iter().any(|it| asks.is_match(it))
            || (includes && !evidence.scripts(&["CMakeLists.txt", ".cmake"]).to_lowercase().contains("cuda"))
    } else if says(r"\bCUDAExtension\b") {
        // PyTorch's own way, and its way for a module that can do without.
        !says(r"\bCppExtension\b") || !(says(CHOICE) || says(r"if .*CUDA"))
    } else {
        (includes || (has_kernels && says(r#"(?i)nvcc|\.cu\b|["']cuda["']"#))) && !says(CHOICE)
    };
    match is_needed {
        true => Cuda::Needed,
        false if has_kernels => Cuda::Optional,
        false => Cuda::No,
    }
}
