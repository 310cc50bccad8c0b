//! What a pinned compiler links runs on the C++ library of manylinux_2_28, and beside the newest.

use crate::support::Project;
use crate::wheels::agrees_with_auditwheel;

const MAIN: &str = r#"
    #include <filesystem>
    #include <iostream>
    #include <memory_resource>
    extern "C" const char *modern();
    void fail();
    std::pmr::memory_resource *resource();
    int main() {
        std::cout << std::hex << modern() << ' ' << 255 << ' ';
        std::pmr::set_default_resource(std::pmr::null_memory_resource());
        std::cout << (resource() == std::pmr::null_memory_resource()) << ' ';
        try { fail(); } catch (const std::filesystem::filesystem_error &error) { std::cout << error.path1(); }
    }
"#;

#[test]
fn modern_cxx_needs_only_the_library_of_gcc_8() {
    let project = Project::defined(
        r#"
        cxx = pinned_tools("cxx", conda = ["gxx=" + option("gcc", "13", env = "ENGINE_TEST_GCC")])
        # Python's own flags name its toolchain's folder, which holds the newest library.
        new = pinned_tools("new", conda = ["libstdcxx"])
        old = pinned_tools("old", conda = ["libstdcxx-ng=8.5.0", "libgcc-ng=8.5.0"])
        built = derivation("built", src = source(".", include = ["*.cc"]), tools = [cxx, new], script = """
            c++ -std=c++20 -fPIC -shared modern.cc -pthread -L/engine/new/lib -Wl,-soname,libmodern.so -o $out/libmodern.so
            c++ -std=c++20 -c main.cc; c++ main.o -L$out -lmodern -pthread -Wl,-rpath,'$ORIGIN' -o $out/main
            mkdir $out/whole; c++ main.o -l:libstdc++.so.6 -L$out -lmodern -pthread -o $out/whole/main
        """)
        default = wheel("wheel", {"ops": pick(built, exclude = ["whole/**"])}, manylinux = "2_28")
        whole = wheel("whole", {"ops": built}, manylinux = "2_28")
        tried = derivation("tried", inputs = {"WHEEL": default}, tools = [old, new, host_tools("python3")], script = """
            python3 -m zipfile -e $WHEEL/*.whl .; chmod +x ops/main
            for it in old new; do
                export LD_LIBRARY_PATH=/engine/$it/lib
                ops/main; echo
                python3 -c "import ctypes; ctypes.CDLL('ops/libmodern.so').modern()"; echo
            done > $out/said
        """)
        "#,
    );
    let project =
        project.with_variable("ENGINE_TEST_GCC", crate::support::setting("ENGINE_TEST_GCC", 13).to_string());
    project.write("pyproject.toml", "[project]\nname = 'ops'\nversion = '1'");
    project.write("modern.cc", include_str!("../../modern.cc"));
    project.write("main.cc", MAIN);
    let said = "printed    42 1.5 7 0.1 1 far 833312.50 ff 1 \"a\"\nprinted ";
    assert_eq!(project.realize(&["tried"]).text("said"), format!("{said}\n{said}").trim());
    let report = project.realize(&[]);
    agrees_with_auditwheel(&project, &report.path().join(&report.names()[0]));
    project.engine(&["realize", "whole"]).expect(1).saying(&["ops/whole/main needs GLIBCXX_3.4.32"]);
}
