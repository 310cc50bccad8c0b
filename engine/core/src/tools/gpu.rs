//! The machine's NVIDIA GPUs and their driver, for a sandbox that asks for them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use engine_base::{Host, problem};
use engine_store::{Costless, Digest};

use crate::model::Gpu;

/// How the names of the driver's libraries start. They must be of the kernel module's version.
const LIBRARIES: [&str; 7] = [
    "libcuda.so",
    "libcudadebugger.so",
    "libnvidia-",
    "libnvcuvid.so",
    "libnvoptix.so",
    "libdxcore.so",
    "libnvdxgdmal.so",
];
/// Under WSL, `libcuda` only loads the real driver, from the folders of Windows' drivers here.
const WSL_DRIVERS: &str = "/usr/lib/wsl/drivers";
/// CUDA cannot start without it.
const UVM: &str = "/dev/nvidia-uvm";
/// Where distributions, NVIDIA's container toolkit, Kubernetes and WSL put them.
const FOLDERS: [&str; 7] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
];
/// A job scheduler says with these which GPUs are the caller's.
const VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"];

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter_map(|entry| Some((entry.file_name().into_string().or_miss()?, entry.path())))
}

/// After a boot, the first CUDA program has this device made by a set-user-id helper, which a sandbox cannot run.
fn load_uvm(host: &Host) -> Result<()> {
    let ran = host.command("nvidia-modprobe").args(["-u", "-c=0"]).output();
    if Path::new(UVM).exists() {
        return Ok(());
    }
    let cause = match ran {
        Ok(output) => format!("did not make it ({})", output.status),
        Err(error) => format!("cannot be run: {error}"),
    };
    bail!(
        problem!("a GPU is asked for, but {UVM} is missing, and `nvidia-modprobe -u -c=0` {cause}")
            .hint("run that as root; in Docker, give the container the `compute` capability")
            .misuse()
    )
}

pub(crate) fn find(host: &Host) -> Result<Gpu> {
    if Path::new("/dev/nvidiactl").exists() && !Path::new(UVM).exists() {
        load_uvm(host)?;
    }
    let is_device = |(name, _): &(String, PathBuf)| name.starts_with("nvidia") || name == "dxg";
    let mut devices: Vec<_> = entries("/dev".as_ref()).filter(is_device).map(|(_, path)| path).collect();
    if devices.is_empty() {
        bail!(
            problem!("a GPU is asked for, but this machine has no /dev/nvidia*")
                .hint("see that `nvidia-smi` works; in Docker, add `--gpus all`")
                .misuse()
        );
    }
    devices.sort();
    devices.extend(["/sys", WSL_DRIVERS].map(PathBuf::from).into_iter().filter(|it| it.is_dir()));

    let named = host.variable("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths);
    let mut folders = named.chain(FOLDERS.map(PathBuf::from)).filter(|it| !it.ends_with("stubs"));
    let Some(folder) = folders.find(|it| it.join("libcuda.so.1").is_file()) else {
        bail!(
            problem!("a GPU is asked for, but its driver's libcuda.so.1 is not found")
                .hint("add its folder to LD_LIBRARY_PATH")
                .misuse()
        );
    };
    let own = entries(&folder).filter(|(name, _)| LIBRARIES.iter().any(|it| name.starts_with(it)));
    let libraries: BTreeMap<_, _> =
        own.filter_map(|(name, path)| Some((name, path.canonicalize().or_miss()?))).collect();

    let facts = entries("/proc/driver/nvidia/gpus".as_ref())
        .filter_map(|(_, it)| fs::read_to_string(it.join("information")).or_miss());
    let model = |text: String| Some(text.lines().find_map(|it| it.strip_prefix("Model:"))?.trim().to_owned());
    let mut models: Vec<_> = facts.filter_map(model).collect();
    models.sort();
    // The real files' names end in the driver's version.
    let files = libraries
        .values()
        .map(|it| format!("{:?} {:?}", it.file_name(), it.metadata().map(|it| it.len()).or_miss()));
    // Each version of a Windows driver has a folder of its own.
    let mut in_windows: Vec<_> =
        entries(WSL_DRIVERS.as_ref()).map(|(name, _)| name).filter(|it| it.starts_with("nv")).collect();
    in_windows.sort();
    let files = files.chain(in_windows);
    let variable = |name: &str| Some((name.to_owned(), host.variable(name)?.to_str()?.to_owned()));
    let variables: BTreeMap<_, _> = VARIABLES.into_iter().filter_map(variable).collect();
    let identity = format!("{models:?} {variables:?} driver {:.16}", Digest::of_fields("driver", files));
    Ok(Gpu { devices, libraries, variables, identity })
}
