//! The processor as a hidden input: `-march=native` reads it, and no sandbox can hide it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use engine_store::{Digest, Node, Store};

/// The lines of `/proc/cpuinfo` that tell the model and its features, on x86-64 and then on aarch64.
const FIELDS: &[&str] = &[
    "vendor_id",
    "cpu family",
    "model",
    "model name",
    "stepping",
    "cache size",
    "flags",
    "CPU implementer",
    "CPU architecture",
    "CPU variant",
    "CPU part",
    "Features",
];

/// In the spellings of GCC, Clang, rustc, and Intel's and NVIDIA's compilers.
const FLAGS: &[&str] = &[
    "-march=native",
    "-mtune=native",
    "-mcpu=native",
    "-mfpu=native",
    "target-cpu=native",
    "-xHost",
    "-xhost",
    "-tp=native",
    "-tp=host",
];

/// This machine's processors.
pub static IDENTITY: LazyLock<Digest> = LazyLock::new(|| {
    // An unknown processor equals no other.
    let unknown = |_| format!("model: {:?}", std::time::SystemTime::now());
    identity(&std::fs::read_to_string("/proc/cpuinfo").unwrap_or_else(unknown))
});

fn identity(cpuinfo: &str) -> Digest {
    let is_known = |line: &&str| line.split_once(':').is_some_and(|(name, _)| FIELDS.contains(&name.trim()));
    Digest::of_fields("processor", cpuinfo.lines().filter(is_known).collect::<BTreeSet<_>>())
}

/// Whether the text holds a flag that tunes code to the processor at hand.
pub fn is_asked_for(text: &[u8]) -> bool {
    let has = |word: &str| memchr::memmem::find(text, word.as_bytes()).is_some();
    (has("native") || has("ost")) && FLAGS.iter().any(|flag| has(flag))
}

/// The same for the files of a tree, where they are small enough to be build scripts.
pub fn is_asked_for_in(store: &Store, tree: Digest) -> engine_store::Result<bool> {
    for (_, node) in store.leaves(tree)? {
        if let Node::File { digest, size: ..0x20_0000, .. } = node
            && is_asked_for(&store.read(digest)?)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::identity;

    #[test]
    fn the_model_and_features_count_but_not_the_speed_or_the_number_of_cores() {
        let core = |number: u32, flags: &str| {
            format!("processor\t: {number}\nmodel\t: 1\ncpu MHz\t: {number}\nflags\t: {flags}\n\n")
        };
        assert_eq!(identity(&core(0, "avx")), identity(&(core(1, "avx") + &core(2, "avx"))));
        assert_ne!(identity(&core(0, "avx")), identity(&core(0, "avx avx2")));
    }
}
