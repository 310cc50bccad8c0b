//! Chooses how the binary is linked.

fn main() {
    // At a fixed address, the loader need not patch every table of pointers: a sixth of a run with nothing to do.
    // Libraries, the heap and the stack still get random addresses.
    if std::env::var("TARGET").is_ok_and(|target| target == "x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
