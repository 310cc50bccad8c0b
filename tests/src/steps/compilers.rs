//! The programs that are steps by default, and the less obvious things that they read.

use super::Trial;

#[test]
fn a_compile_depends_on_all_that_the_compiler_read_or_missed() {
    let trial = Trial::new();
    trial.write(
        "s/unit.c",
        r#"
        #include <depth.h>
        #warning look here
        #if __has_include("extra.h")
        int extra = 1;
        #endif
        int depth = DEPTH * SCALE;
        __asm__(".data\n.incbin \"table.bin\"\n.text");
        "#,
    );
    trial.write("s/other.c", "int other;");
    for (path, text) in [
        ("s/low/depth.h", "#define DEPTH 1"),
        ("s/lower/depth.h", "#define DEPTH 2"),
        ("s/table.bin", "first"),
        ("s/options", "-DSCALE=1"),
        ("s/search", "low"),
    ] {
        trial.write(path, text);
    }
    trial.script(
        &["cc"],
        "CPATH=$(< search) cc -Ihigh @options -c unit.c -o $out/unit.o 2> $out/said; cc -c other.c -o $out/other.o",
    );
    trial.expect(2, 0);
    let mut last = trial.expect(0, 2);
    assert!(last.text("said").contains("look here"));
    for (path, text) in [
        ("s/table.bin", "other"),
        ("s/options", "-DSCALE=3"),
        ("s/search", "lower"),
        ("s/lower/depth.h", "#define DEPTH 4"),
        ("s/high/depth.h", "#define DEPTH 5"),
        ("s/extra.h", ""),
    ] {
        trial.write(path, text);
        let report = trial.expect(1, 1);
        assert_ne!(report.field("digest"), last.field("digest"), "{path}");
        last = report;
    }

    trial.script(&["cc"], "cat other.c | cc -x c -c - -o $out/other.o");
    for text in ["int one;", "int two;"] {
        trial.write("s/other.c", text);
        trial.expect(1, 0);
    }
}

#[test]
fn archives_links_and_stripping() {
    let trial = Trial::new();
    trial.write("s/main.c", "int part(void); int main(void) { return part(); }");
    trial.write("s/part.c", "int part(void) { return 1; }");
    trial.write("s/spare.c", "int spare = 1;");
    trial.script(
        &["cc"],
        "for c in *.c; do cc -c $c; done
        ar qc libparts.a part.o; ar q libparts.a spare.o; ranlib libparts.a
        cc main.o -Lbetter -L. -lparts -o app; strip app
        ./app || echo $? > $out/status; cp app libparts.a $out",
    );
    trial.expect(8, 0);
    assert_eq!(trial.expect(0, 8).text("status"), "1");
    // The program comes out the same, so `strip` has nothing new to do.
    trial.write("s/spare.c", "int spare = 2;");
    trial.expect(4, 4);
    trial.write("s/part.c", "int part(void) { return 2; }");
    assert_eq!(trial.expect(6, 2).text("status"), "2");
    trial.sh("echo 'int part(void) { return 3; }' | cc -xc -c - -o p.o; mkdir s/better; ar rc s/better/libparts.a p.o");
    assert_eq!(trial.expect(2, 6).text("status"), "3");
}

#[test]
fn clang() {
    let trial = Trial::new();
    trial.write("s/a.c", "#include \"n.h\"\nint a = N;");
    trial.write("s/b.c", "int b;");
    trial.write("s/n.h", "#define N 1");
    trial.script(&["clang"], "for c in a b; do clang -g -MD -c $c.c -o $out/$c.o; done");
    trial.expect(2, 0);
    trial.expect(0, 2);
    trial.write("s/n.h", "#define N 2");
    trial.expect(1, 1);
}

#[test]
fn gfortran_and_its_module_files() {
    let trial = Trial::new();
    let module = |number: u32| format!("module sizes\ninteger, parameter :: n = {number}\nend module\n");
    trial.write("s/sizes.f90", &module(1));
    trial.write("s/user.f90", "integer function twice()\nuse sizes\ntwice = 2 * n\nend function\n");
    trial.script(&["gfortran"], "gfortran -c sizes.f90; gfortran -c user.f90; cp *.o *.mod $out");
    trial.expect(2, 0);
    trial.write("s/sizes.f90", &(module(1) + "! The module file stays the same.\n"));
    trial.expect(1, 1);
    trial.write("s/sizes.f90", &module(2));
    trial.expect(2, 0);
    trial.expect(0, 2);
}

#[test]
fn rustc_with_included_files_and_variables() {
    let mut trial = Trial::new();
    let sysroot = trial.sh("rustc --print sysroot");
    trial.project = trial.with_path(&format!("{sysroot}/bin"));
    trial.write("s/lib.rs", r#"pub static TEXT: [&str; 2] = [include_str!("text"), env!("WORD")];"#);
    trial.write("s/text", "a");
    trial.write("s/word", "a");
    trial.script(&["rustc"], "WORD=$(< word) rustc --crate-type lib lib.rs --out-dir $out");
    trial.expect(1, 0);
    trial.expect(0, 1);
    for path in ["s/text", "s/word"] {
        trial.write(path, "b");
        trial.expect(1, 0);
    }
}
