//! A build in a control group that has too little memory for all its jobs.

use super::{IMAGE, OPEN};
use crate::support::Project;

#[test]
#[ignore = "needs Docker; scripts/containers runs it"]
fn engine_finishes_where_ninja_is_killed() {
    let project = Project::defined(
        r#"default = derivation("k", src = source("s"), tools = host_tools("c++", "ninja"), script = "ninja -j$JOBS; cp *.o $out")"#,
    );
    let mut rules = "rule cxx\n  command = c++ -std=c++17 -c $in -o $out\n".to_owned();
    for number in 0..6 {
        project.write(
            &format!("s/{number}.cc"),
            &format!("char table{number}[] = {{\n#include \"numbers\"\n}};\n"),
        );
        rules += &format!("build {number}.o: cxx {number}.cc\n");
    }
    // GCC needs about 800 MB for them.
    project.write("s/numbers", &"1,".repeat(5_000_000));
    project.write("s/build.ninja", &rules);

    let within = |script: &str| {
        project.sh(&format!(
            r#"docker run --rm --network none --memory 2200m --memory-swap 2200m {OPEN} -v "$ENGINE:/usr/bin/engine:ro" \
                -v "$PWD:/work" -w /work -e ENGINE_STORE=/work/store {IMAGE} bash -c '{script}' 2>&1"#
        ))
    };
    let plain = within("cp -r s /tmp; ninja -C /tmp/s -j4 || echo it failed");
    assert!(plain.contains("Killed") && plain.ends_with("it failed"), "{plain}");

    let first = within("engine realize -j4 && ls result/");
    assert!(first.ends_with("0.o\n1.o\n2.o\n3.o\n4.o\n5.o"), "{first}");
    println!("{first}");
    let second = within("echo 2 >> s/numbers; engine realize -j4");
    assert!(second.contains("6 steps run, 0 reused") && !second.contains("memory"), "{second}");
}
