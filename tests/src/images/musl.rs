//! Wheels for musl. `scripts/containers` has whole releases, which need a Python that is built for it.

use crate::support::Project;

#[test]
fn a_wheel_for_musl_bundles_what_manylinux_would_promise() {
    let project = Project::defined(
        r#"
        machine = platform.machine
        musl = host_tools("cc", "musl-gcc", paths = [
            "/usr/lib/%s-linux-musl" % machine, "/usr/include/%s-linux-musl" % machine, "/lib/ld-musl-%s.so.1" % machine,
            "/usr/bin/%s-linux-musl-gcc" % machine, "/usr/bin/%s-linux-gnu-gcc" % machine,
        ])
        built = derivation("built", tools = musl, script = """
            mkdir $out/other $out/own
            echo 'int answer(void) { return 42; }' > a.c
            musl-gcc -shared -fPIC a.c -o $out/other/libexpat.so.1 -Wl,-soname,libexpat.so.1
            echo 'int answer(void), printf(); int main(void) { printf("%d", answer()); }' > main.c
            musl-gcc -w main.c $out/other/libexpat.so.1 -o $out/own/say
        """)
        default = wheel("wheel", {"app": pick(built, "own")}, manylinux = option("most", "") or None)
        "#,
    );
    project.write("pyproject.toml", "[project]\nname = 'app'\nversion = '1'\n");
    let names = project.realize(&[]).names();
    assert_eq!(names, [format!("app-1-py3-none-musllinux_1_2_{}.whl", std::env::consts::ARCH)]);
    let said = project.sh("python3 -m zipfile -e result/*.whl ../site; cd ../site; chmod +x app/say; ls app.libs/libexpat-* > /dev/null; app/say");
    assert_eq!(said, "42");
    project.engine(&["realize", "--set", "most=2_28"]).expect(1).saying(&["built for musl"]);
}
