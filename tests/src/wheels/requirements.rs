//! Dynamic fields that come from files: `requirements.txt` and a version.

use super::{Wheel, define, package};

#[test]
fn requirement_files_are_read_as_pip_reads_them() {
    let project = package("");
    project.write("pyproject.toml", "[project]\nname = 'ops'\ndynamic = ['version', 'dependencies']");
    project.write_bytes("version.txt", "\u{feff}2.5\r\n");
    project.write_bytes(
        "requirements.txt",
        "\u{feff}# Needs \\\r\n--prefer-binary\r\n-c limits.txt\r\nnumpy>=1.20,\\\r\n<3  # why\r\n\r\n-r 'more needs/a.txt'\r\n\
         --requirement=more needs/b.txt\r\nsix==1.16 \\\r\n    --hash=sha256:00\r\n",
    );
    project.write("more needs/a.txt", "-rb.txt\nx @ https://example.org/x.zip#sha256=00\n");
    let utf16: Vec<_> =
        "\u{feff}yaml; os_name == 'posix'\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    project.write_bytes("more needs/b.txt", utf16);
    for requires in ["requirements('requirements.txt')", "['# all', '', '-r requirements.txt']"] {
        define(&project, &format!("version = read(source('version.txt')), requires = {requires}"));
        let wheel = Wheel::of(&project);
        assert_eq!(wheel.name, "ops-2.5-py3-none-any.whl");
        assert_eq!(
            wheel.headers("Requires-Dist"),
            [
                "numpy>=1.20,<3",
                "yaml ; os_name == 'posix'",
                "x @ https://example.org/x.zip#sha256=00",
                "six==1.16"
            ]
        );
    }
    for (line, words) in [
        ("-r ../requirements.txt", "leads back to"),
        ("-r absent.txt", "cannot read"),
        ("-e .", "`-e` cannot be"),
        ("./folder", "not a requirement"),
        ("x @ https://${TOKEN}@example.org/x.zip", "variable"),
    ] {
        project.write("more needs/b.txt", &format!("six\n{line}"));
        project.refused(2, &["requirements.txt:7", "b.txt:2", "engine.star:1", words]);
    }
}
