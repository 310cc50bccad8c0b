//! Finding out why a stage was built, why it failed, and what it does.

mod editors;
mod explain;
mod pictures;
mod visits;
mod watch;

use crate::support::Project;

pub use self::editors::clangd_accepts;

/// Two compiles and a link, and a stage that takes the program.
fn program() -> Project {
    let project = Project::defined(
        r#"
        mode = option("mode", "fast")
        tool = derivation("tool", src = source("c"), tools = host_tools("cc"), env = {"MODE": mode}, script = """
            cc -c main.c
            cc -c deep/part.c
            mkdir $out/bin; cc main.o part.o -o $out/bin/tool
        """)
        default = derivation("says", tools = tool, script = "tool > $out/f")
        "#,
    );
    project.write(
        "c/main.c",
        "#include <stdio.h>\nint part(void);\nint main(void) { printf(\"%d\\n\", part()); }\n",
    );
    project.write("c/deep/part.c", "#include \"part.h\"\nint part(void) { return VALUE; }\n");
    project.write("c/deep/part.h", "// The answer.\n#define VALUE 1\n");
    project
}
