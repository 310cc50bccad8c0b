//! scikit-build-core and meson-python, which build in temporary folders.

use super::{MODULE, answer, with_wheel};
use crate::support::Project;

#[test]
fn cmake_and_meson_builds_are_replayed() {
    let both = Project::new();
    let cmake = "
        cmake_minimum_required(VERSION 3.20)
        project(demo C)
        find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
        Python_add_library(native MODULE WITH_SOABI module.c answer.c)
        install(TARGETS native DESTINATION .)
    ";
    let meson = "
        project('demo', 'c')
        import('python').find_installation(pure: false).extension_module('native', 'module.c', 'answer.c', install: true)
    ";
    // The steps that run again: the compile and the link, and under CMake a `strip`.
    for (backend, file, text, again) in
        [("scikit_build_core.build", "CMakeLists.txt", cmake, 3), ("mesonpy", "meson.build", meson, 2)]
    {
        let project = both.within(backend);
        project.write(file, text);
        project.write("module.c", MODULE);
        answer(&project, 1);
        project.write(
            "pyproject.toml",
            "
            [build-system]
            requires = ['engine-build']
            build-backend = 'engine_build'
            [project]
            name = 'demo'
            version = '1'
            ",
        );
        let define = |more: &str| {
            let tools = r#"tools = [host_tools("cc", "cmake", "ninja")]"#;
            project.define(&format!(
                r#"default = python_project(name = "wheel", src = source("."), {tools}, {more})"#
            ));
        };
        define("");
        project.refused(2, &["`engine_build` runs engine", "backend = "]);
        define(&format!("backend = {backend:?}"));
        project.realize(&[]);

        answer(&project, 2);
        let second = project.realize(&["--offline", "--locked", "-v"]);
        assert_eq!(with_wheel(&project, &second, "import native; print(native.value)"), "2");
        assert_eq!(second.steps("wheel-build").0, again, "{}", project.engine(&["explain"]).stdout);
    }
}
