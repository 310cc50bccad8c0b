//! A real CUDA toolkit in a folder of the host's, for what finds one by `CUDA_HOME` or `PATH`.

use std::path::PathBuf;

use super::{Project, repository};

/// The pinned toolkit of `examples/cuda-kernels`, without conda's compilers, laid out as NVIDIA's installer does.
const DEFINITION: &str = r#"
    cuda = cuda_tools(version = "12.9", conda = ["cuda-cuobjdump"])
    default = derivation("toolkit", tools = cuda, steps = False, script = """
        cd /engine/cuda
        cp -a --parents nvvm targets bin/{nvcc,nvcc.profile,crt,cudafe++,ptxas,nvlink,fatbinary,bin2c,cuobjdump} $out
        cd $out
        ln -s targets/*/include include
        ln -s targets/*/lib lib64
    """)
"#;

/// Gives a writable CUDA 12.9.86 beside the project. Its packages stay in the project's store.
pub fn cuda_toolkit(project: &Project) -> PathBuf {
    let (maker, toolkit) = (project.within("../toolkit-definition"), project.root().join("cuda-12.9"));
    maker.define(DEFINITION);
    std::fs::copy(repository().join("examples/cuda-kernels/engine.lock"), maker.path("engine.lock")).unwrap();
    maker.realize(&["--locked", "--no-link", "--out", toolkit.to_str().unwrap()]);
    toolkit
}
