//! The downloads of CMake and Meson: their steps, and how they fail.

use super::Site;
use crate::support::Project;

const MAIN: &str = "#include <stdio.h>\n#include \"word.h\"\nint main(void) { puts(WORD); }\n";

fn archive(site: &Site, version: &str) {
    site.sh(&format!(
        r##"cd ../site/deps; mkdir w; echo '#define WORD "{version}"' > w/word.h
        echo "project('w'); dep = declare_dependency(include_directories: '.')" | tr ';' '\n' > w/meson.build
        tar czf w-{version}.tar.gz w; rm -r w"##
    ));
}

fn with_cmake(site: &Site, version: &str) {
    site.write("main.c", MAIN);
    let lists = format!(
        "cmake_minimum_required(VERSION 3.24)\nproject(app C)\ninclude(FetchContent)
        FetchContent_Declare(w URL {}/deps/w-{version}.tar.gz)\nFetchContent_MakeAvailable(w)
        add_executable(app main.c)\ntarget_include_directories(app PRIVATE ${{w_SOURCE_DIR}})\ninstall(TARGETS app)\n",
        site.server.address
    );
    site.write("CMakeLists.txt", &lists);
}

#[test]
fn a_configure_run_is_replayed_only_while_its_pins_hold() {
    let site = Site::new();
    archive(&site, "1.0");
    with_cmake(&site, "1.0");
    site.engine(&["init"]).expect(0);
    assert_eq!(site.server.paths().len(), 0);
    site.realize(&[]);
    site.sh("echo '// edited' >> main.c");
    assert_eq!(site.realize(&["--locked", "--offline"]).steps("package"), (1, 2));

    site.sh("cd ../site/deps; tar xf w-1.0.tar.gz; sed -i s/1.0/mended/ w/word.h; tar czf w-1.0.tar.gz w");
    site.engine(&["lock"]).expect(0);
    site.realize(&[]);
    assert_eq!(site.sh("result/bin/app"), "mended");
}

#[test]
fn a_stage_with_no_downloads_names_the_address_and_does_not_sit_out_the_retries() {
    let site = Site::new();
    with_cmake(&site, "1.0");
    // CMake's pauses add up to 85 s, so this limit would end the stage with another error.
    site.define(
        "default = cmake('app', source('.'), tools = [host_tools('cc', 'cmake', 'ninja')], timeout = 70)",
    );
    let address = &site.server.address;
    let line = format!(r#"downloads = ["{address}/deps"]"#);
    site.refused(1, &["failed with exit status", &format!("{address}/deps/w-1.0.tar.gz"), &line]);

    let script =
        "python3 -c 'import urllib.request as it; it.urlopen(\"https://deps.invalid/a/b/archive/v1.zip\")'";
    site.define(&format!("default = derivation('app', {script:?}, tools = [host_tools('python3')])"));
    site.refused(
        1,
        &["download https://deps.invalid/a/b/archive/v1.zip", r#"downloads = ["https://deps.invalid/a/b"]"#],
    );
    assert_eq!(site.server.paths().len(), 0);
}

#[test]
fn a_sleep_that_is_no_retry_lasts_its_time() {
    let script = "refuse() { ! (: > /dev/tcp/127.0.0.1/9) 2> /dev/null; }
                  refuse; sleep 2; refuse; sleep 2 & sleep 2; wait; sleep 2; echo $SECONDS > $out/seconds";
    let project = Project::defined(&format!("default = derivation('app', {script:?})"));
    assert!(project.realize(&[]).text("seconds").parse::<u32>().unwrap() >= 6);
}

#[test]
fn a_meson_wrap_needs_no_edit() {
    let site = Site::new();
    archive(&site, "1.0");
    site.write("main.c", MAIN);
    let build = "project('app', 'c')\ndep = subproject('w').get_variable('dep')
                 executable('app', 'main.c', dependencies: dep, install: true)\n";
    site.write("meson.build", build);
    site.sh(r#"mkdir subprojects; hash=$(sha256sum < ../site/deps/w-1.0.tar.gz | cut -c-64)
        printf '[wrap-file]\nsource_url = %s\nsource_filename = w.tar.gz\nsource_hash = %s\n' \
            $SITE/deps/w-1.0.tar.gz $hash > subprojects/w.wrap"#);
    site.engine(&["init"]).expect(0);
    site.realize(&[]);
    assert_eq!(site.sh("result/bin/app"), "1.0");
    assert!(site.read("engine.lock").contains("/deps/w-1.0.tar.gz"));
}
