//! The parts of nvcc's work. The oracle is nvcc in a stage that has no steps, where it runs as it does anywhere.

use crate::support::{Project, Report};

const DEFINITION: &str = r#"
    load("engine.star", "cuda")
    codes = " ".join(["-gencode=arch=compute_%s,code=sm_%s" % (it, it) for it in option("for", ["80"])])
    forms = option("forms", [""])
    variables = {"CUDAARCHS": ";".join(option("for", ["80"])), "CODES": codes, "APART": str(option("steps", True))}
    default = derivation("k", src = source("parts"), tools = cuda, steps = option("steps", True), env = variables, script = """
        mkdir objects; number=0
        for form in %s; do
          codes=$CODES
          [ "$form" != -dlto ] || codes="-rdc=true ${codes//sm_/lto_}" form=
          nvcc $codes $form -c k.cu -o objects/k.o 2> $out/said-$((++number))
          mv objects/k.o $out/$number.o
        done
    """ % shell_quote(forms))
"#;

const SOURCE: &str = r#"
    #include "factor.h"
    __device__ int total;
    namespace { __global__ void hidden(int *x) { int unused; *x = FACTOR; } }
    template <int N> __global__ void scaled(int *x) { *x = N * total; }
    void launch(int *x) { hidden<<<1, 1>>>(x); scaled<3><<<1, 1>>>(x); }
"#;

/// How many ran, and how many were reused.
fn parts(report: &Report) -> (u64, u64) {
    let parts = &report.field("parts")["k"];
    (parts["run"].as_u64().unwrap(), parts["reused"].as_u64().unwrap())
}

pub fn are_reused_and_change_no_byte(project: &Project) {
    project.write("parts.star", DEFINITION);
    project.write("parts/k.cu", SOURCE);
    project.write("parts/factor.h", "#define FACTOR 2\n");
    let build = |architectures: &str, forms: &str, steps: &str| {
        let settings = [format!("for={architectures}"), format!("forms={forms}"), format!("steps={steps}")];
        let settings = settings.iter().flat_map(|it| ["--set", it]);
        project.realize(&Vec::from_iter(["parts.star", "--locked", "-j2", "-v"].into_iter().chain(settings)))
    };
    let checked = |architectures: &str, forms: &str| {
        let (split, plain) = (build(architectures, forms, "on"), build(architectures, forms, "off"));
        let folders = project.with_variable("SPLIT", split.path()).with_variable("PLAIN", plain.path());
        folders.sh(r#"diff -r "$SPLIT" "$PLAIN""#);
        assert!(!split.stderr.contains("k.o` is not kept"), "{}", split.stderr);
        split
    };

    // cudafe++ runs once, and cicc and ptxas once for each architecture.
    let forms = "-O1;-rdc=true;--threads=1;-lineinfo;-g";
    build("80", forms, "on");
    let second = checked("80;90", forms);
    assert!(second.text("said-1").contains("\"unused\" was declared"));
    let (run, reused) = parts(&second);
    assert!(run <= 10 && run + reused == 25, "{run} and {reused}");

    // The names of the temporary files count here, and stay the same from the second architecture on.
    build("80;90", "-G;-dlto", "on");
    let (run, reused) = parts(&checked("80;86;90", "-G;-dlto"));
    assert!(run <= 4 && reused >= 8, "{run} and {reused}");

    project.write("parts/k.cu", &format!("{SOURCE}void for_the_host() {{}}\n"));
    assert_eq!(parts(&checked("80;90", "-O1")), (3, 2), "ptxas has the same input");

    project.write("parts/k.cu", "int no_kernel() { return 1; }\n");
    build("80", "-O1", "on");
    assert_eq!(parts(&checked("80;90", "-O1")), (2, 3));
    project.write("parts/k.cu", SOURCE);

    // The step depends on all that its replayed parts would have read.
    let before = build("80;90", "-O1", "on").field("digest");
    project.write("parts/factor.h", "#define FACTOR 5\n");
    assert_ne!(checked("80;90", "-O1").field("digest"), before);
    project.write("parts/factor.h", "#define FACTOR 2\n");
    project.write("parts/unread", "");
    let again = build("80;90", "-O1", "on");
    assert_eq!((again.steps("k"), again.field("digest")), ((0, 1), before));
}
