//! CMake's configure run is a step.

use super::Trial;

const LISTS: &str = "
cmake_minimum_required(VERSION 3.18)
project(app C)
file(GLOB sources *.c)
configure_file(n.h.in n.h)
add_library(app SHARED ${sources})
target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
install(TARGETS app DESTINATION .)
";

#[test]
fn configuring_is_reused_until_something_that_it_saw_changes() {
    let trial = Trial::new();
    trial.write("s/CMakeLists.txt", LISTS);
    trial.write("s/a.c", "#include <n.h>\nint a = N;");
    trial.write("s/b.c", "int b = 1;");
    trial.write("s/n.h.in", "#define N 1");
    trial.stage("cmake", &["cc", "cmake", "ninja"], "");
    assert_eq!(trial.build(&[]).steps("app"), (4, 0));

    // One compile and the link, though the file's size is new.
    trial.write("s/b.c", "int b = 1000;");
    trial.expect(2, 2);
    trial.write("s/c.c", "int c = 1;");
    trial.expect(3, 2);

    let sized = "file(SIZE ${CMAKE_SOURCE_DIR}/b.c size)\n";
    trial.write("s/CMakeLists.txt", &LISTS.replace("configure_file", &format!("{sized}configure_file")));
    trial.write("s/n.h.in", "#define N @size@");
    assert_eq!(trial.build(&[]).steps("app"), (3, 2));
    trial.write("s/b.c", "int b = 10;");
    trial.expect(4, 1);
}

#[test]
fn a_program_that_cmake_cannot_start_does_not_keep_it_from_being_reused() {
    let trial = Trial::new();
    let lists = "cmake_minimum_required(VERSION 3.18)
        project(app NONE)
        execute_process(COMMAND git describe)
        install(FILES CMakeLists.txt DESTINATION .)";
    trial.write("s/CMakeLists.txt", lists);
    trial.stage("cmake", &["cmake", "ninja"], "");
    trial.expect(1, 0);
    trial.expect(0, 1);
}
