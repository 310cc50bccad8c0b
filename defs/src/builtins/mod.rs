//! The functions that a definition has without a `load`, apart from those in `std/`.

use starlark::environment::GlobalsBuilder;

mod crates;
mod installs;
mod probes;
mod python;
mod release;
mod settings;
mod stages;
mod text;
mod toolchains;
mod trees;
mod waits;

pub(crate) fn register(globals: &mut GlobalsBuilder) {
    trees::register(globals);
    stages::register(globals);
    installs::register(globals);
    probes::register(globals);
    python::register(globals);
    toolchains::register(globals);
    settings::register(globals);
    text::register(globals);
    waits::register(globals);
    release::register(globals);
}
