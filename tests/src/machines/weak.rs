//! `--sandbox weak`.

use super::without_namespaces;
use crate::sharing::Team;
use crate::support::Project;

#[test]
fn a_weak_result_never_passes_for_a_hermetic_one() {
    let team = Team::chain();
    without_namespaces(&team, "engine realize")
        .expect(2)
        .saying(&["cannot set up the sandbox", "--sandbox weak"]);
    let weak = without_namespaces(&team.writer(), "engine realize --sandbox weak --push --json").expect(0);
    let weak = weak.saying(&["are not hermetic", "is not pushed"]).report();
    assert_eq!(weak.text("word"), "shared");
    assert!(weak.field("hermetic").values().all(|it| it == false));
    assert!(!std::path::Path::new(&team.cache).exists());
    let again =
        without_namespaces(&team, "ENGINE_SANDBOX=weak engine realize --json --provenance ../p").expect(0);
    assert_eq!(again.saying(&["are not hermetic"]).report().having("reused"), ["big", "small"]);
    assert!(team.read("../p").contains("urn:engine:builder:weak"));
    for command in ["push", "verify", "realize --release"] {
        without_namespaces(&team.writer(), &format!("engine {command} --sandbox weak"))
            .expect(2)
            .saying(&["needs the full sandbox"]);
    }

    let full = team.realize(&[]);
    assert_eq!((full.built().len(), full.field("digest")), (2, weak.field("digest")));
    team.push();
    for flags in ["", "--sandbox weak"] {
        let taken =
            without_namespaces(&team.reader(), &format!("engine realize --json {flags}")).expect(0).report();
        assert_eq!(taken.having("downloaded"), ["big", "small"]);
        assert!(!taken.stderr.contains("hermetic"), "{}", taken.stderr);
    }
}

/// Landlock is in the kernels of Debian 12 and Ubuntu 22.04 with its updates.
#[test]
fn a_stage_is_kept_from_the_users_files_and_from_other_runs() {
    let project = Project::new();
    project.write("secret", "mine");
    project.write("s/f", "given");
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    project.define(&format!(
        r#"
        SCRIPT = """
            if cat {0}/secret || touch {0}/new || echo more >> $IN/f || ls /tmp; then exit 1; fi
            test -z "$(ls $TMPDIR)$(ls ~)$(ls)"; touch $TMPDIR/left ~/left left
            if [ $(uname -r | tr . ' ' | awk '{{ print $1 * 100 + $2 }}') -ge 607 ] && : > /dev/tcp/127.0.0.1/{1}; then exit 1; fi
            sleep 100.3 & cp $IN/f $out
        """
        default = [derivation(it, inputs = {{"IN": source("s")}}, script = SCRIPT) for it in ["a", "b", "c"]]
        slow = derivation("slow", script = "sleep 100.3", timeout = 0.5)
        "#,
        project.folder.display(),
        server.local_addr().unwrap().port(),
    ));
    let project = project.with_variable("ENGINE_SANDBOX", "weak");
    let left =
        without_namespaces(&project, "engine realize -j2 >&2; find /build /engine /inputs -mindepth 1")
            .expect(0);
    assert_eq!((left.stdout, project.read("result-c/f")), (String::new(), "given".to_owned()));
    without_namespaces(&project, "engine realize slow").expect(1).saying(&["timed out"]);
    assert!(!crate::support::is_sleeping("100.3"));
    let refusal =
        without_namespaces(&project, "mkdir /build; touch /build/mine; engine realize slow || ls /build");
    assert_eq!(refusal.saying(&["holds files that are not engine's"]).stdout, "mine\n");
}

#[test]
fn the_standard_library_works_there() {
    let project = Project::defined(
        r#"
        cc = host_tools("cc")
        flags = first_flags("flags", [["-Wno-such-thing", "-fno-such-thing"], ["-O1"]], tools = cc)
        library = shared_library("library", rewrite("text", source("a.c"), {"a;": "b;"}), tools = cc)
        built = python_project("wheel", src = source("python"))
        default = [library, check_wheel("check", built, script = "python -c 'import plain'")]
        "#,
    );
    project.write("a.c", "int a;");
    project.write("python/plain.py", "");
    project.write(
        "python/setup.py",
        "import setuptools\nsetuptools.setup(name='plain', version='1', py_modules=['plain'])",
    );
    let report = without_namespaces(&project, "engine realize --sandbox weak --json").expect(0).report();
    assert!(["check", "library", "wheel"].iter().all(|it| report.field("hermetic")[*it] == false));
}
