//! What was built with `-march=native` is reused only on the same kind of processor.

use crate::support::{NOTHING, Project};

/// A stand-in for another machine: it makes engine read `/proc/cpuinfo` from `$CPUINFO`.
pub const OTHER_MACHINE: &str = r#"
    #define _GNU_SOURCE
    #include <stdlib.h>
    #include <string.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    int open64(const char *path, int flags, int mode) {
        return syscall(SYS_openat, -100, strcmp(path, "/proc/cpuinfo") ? path : getenv("CPUINFO"), flags, mode);
    }
"#;

#[test]
fn tuned_steps_and_stages_are_built_again_on_another_processor() {
    let project = Project::defined(
        r#"
        def stage(name, script, **more):
            return derivation(name, script + "; cp *.o $out", src = source("s"), tools = [host_tools("cc")], **more)
        default = [
            stage("plain", "cc -c a.c"),
            stage("tuned", "cc -c b.c; cc @flags -c a.c"),
            stage("untraced", "cc $(< flags) -c a.c", steps = False),
        ]
        "#,
    );
    project.write("s/a.c", "int a;");
    project.write("s/b.c", "int b;");
    project.write("s/flags", "-mtune=native");
    project.write("other.c", OTHER_MACHINE);
    project.write("cpuinfo", "model name\t: another\n");
    project.sh("cc -shared -fPIC other.c -o other.so");
    let other = project
        .with_variable("LD_PRELOAD", project.path("other.so"))
        .with_variable("CPUINFO", project.path("cpuinfo"));

    let warned = |stderr: &str| {
        ["plain", "tuned", "untraced"].map(|name| stderr.contains(&format!("`{name}` uses `-march=native`")))
    };
    assert_eq!(warned(&project.realize(&[]).stderr), [false, true, true]);
    let again = project.realize(&[]);
    assert_eq!((again.built().len(), warned(&again.stderr)), (0, [false, true, true]));

    let there = other.realize(&[]);
    assert_eq!(there.built(), ["tuned", "untraced"]);
    assert_eq!(there.field("steps")["tuned"], serde_json::json!({"run": 1, "reused": 1}));
    assert_eq!(project.realize(&[]).built(), NOTHING, "each processor keeps its own");

    project.write("s/unread", "");
    let replayed = project.realize(&["tuned"]);
    assert_eq!(replayed.field("steps")["tuned"], serde_json::json!({"run": 0, "reused": 2}));
    assert_eq!(other.realize(&["tuned"]).built(), ["tuned"], "a replayed step ties its stage too");
}
