//! `examples/pytorch-ops`, on the real PyTorch.

use super::wheel;
use crate::support::{NOTHING, Project};

/// Gives the libraries that the module needs.
fn built_and_checked(project: &Project, device: &str) -> String {
    let arguments = ["--locked", "--set", &format!("device={device}")];
    let report = project.realize(&arguments);
    let (name, bytes) = wheel(&report);
    assert!(name.contains("-manylinux_2_") && bytes.len() < 1 << 20, "{name} has {} bytes", bytes.len());
    assert!(!report.stderr.contains("warning"), "{}", report.stderr);
    assert_eq!(project.realize(&[&arguments[..], &["--offline"]].concat()).built(), NOTHING);
    let log =
        project.engine(&[&["log", &format!("check-{device}")], &arguments[1..]].concat()).expect(0).stdout;
    assert!(log.contains("cpu: the shapes [3, 1000] and [1000] differ"), "{log}");
    project.sh("python3 -m zipfile -e result/*.whl ../site; test ! -e ../site/*.libs; readelf -SdW ../site/pytorch_ops/*.so")
}

#[test]
fn the_cpu_wheel_uses_the_pytorch_beside_it() {
    let module = built_and_checked(&Project::example("pytorch-ops"), "cpu");
    assert!(module.contains("[libtorch_cpu.so]") && module.contains("$ORIGIN/../torch/lib"), "{module}");
}

#[test]
#[ignore = "downloads 4 GB; scripts/examples runs it"]
fn the_cuda_wheel_uses_pytorchs_runtime_too() {
    let module = built_and_checked(&Project::example("pytorch-ops"), "cuda");
    assert!(module.contains("[libcudart.so.12]") && module.contains(".nv_fatbin"), "{module}");
}

#[test]
#[ignore = "downloads 5 GB; scripts/examples runs it"]
fn each_variant_names_its_device_and_depends_on_its_pytorch() {
    let project = Project::example("pytorch-ops");
    let names = project.realize(&["release"]).names();
    let labels = Vec::from_iter(names.iter().map(|name| name.split(['+', '-']).nth(2).unwrap()));
    assert_eq!(labels, ["cpu.torch2.10", "cpu.torch2.9", "cu129.torch2.10"]);
    for label in labels {
        let unpack = format!("rm -rf ../site; python3 -m zipfile -e result/*+{label}-* ../site; cd ../site");
        let inside = project.sh(&format!("{unpack}; cat *.dist-info/METADATA; readelf -SW pytorch_ops/*.so"));
        assert!(
            inside.contains(&format!("Requires-Dist: torch=={}.*", label.split_once("torch").unwrap().1)),
            "{inside}"
        );
        assert_eq!(inside.contains(".nv_fatbin"), label.starts_with("cu129"), "{inside}");
    }
}
