//! conda packages that have a build for CUDA beside one for the CPU.

use serde_json::json;

use super::channel::Channel;

#[test]
fn a_build_for_cuda_is_taken_where_it_is_meant_and_the_other_never_in_silence() {
    let channel = Channel::new();
    channel.publish("cuda-version", "12.9", json!({"constrains": ["__cuda >=12"]}), "");
    channel.publish("frame", "1", json!({}), "");
    channel.publish("frame", "2", json!({"depends": ["__cuda <13", "cuda-version"]}), "");
    for (packages, driver, version, warns) in [
        (&["frame"][..], None, "1", true),
        (&["frame=1=0"], None, "1", false),
        (&["frame"], Some(""), "1", false),
        (&["frame"], Some("12.4"), "2", false),
        (&["frame"], Some("11.8"), "1", true),
        (&["frame=2"], None, "2", false),
        (&["frame", "cuda-version"], None, "2", false),
    ] {
        channel.define_running(packages, "true");
        let project = &channel.project;
        let project = driver.map_or(project.clone(), |it| project.with_variable("CONDA_OVERRIDE_CUDA", it));
        let said = project.engine(&["lock"]).expect(0).stderr;
        assert!(channel.lock().contains(&format!("frame-{version}-0")), "{packages:?} {driver:?}");
        assert_eq!(said.contains("for the CPU alone"), warns, "{packages:?} {driver:?}: {said}");
    }
    let wrong = channel.project.with_variable("CONDA_OVERRIDE_CUDA", "yes");
    wrong.engine(&["lock"]).expect(2).saying(&["CONDA_OVERRIDE_CUDA is \"yes\""]);
}
