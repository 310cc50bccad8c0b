//! Where a stage gets its key: `inputs` reads its sources and toolchains, and `request` puts them together.

mod inputs;
mod libraries;
mod pick;
mod places;
mod request;
#[cfg(test)]
mod tests;

pub(crate) use self::inputs::Policy;
pub use self::inputs::{Inputs, Seen};
pub(crate) use self::places::Places;
pub use self::request::Resolver;
pub(crate) use self::request::resolve;
