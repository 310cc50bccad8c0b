//! Plain values: stages as a definition names them, requests as a sandbox gets them, keys, and events.
//! Nothing here reads a file or starts a program.

mod aside;
mod download;
mod event;
mod filter;
mod identity;
mod key;
mod machine;
mod platform;
mod recipe;
mod request;
mod stage;
mod toolchain;
mod tree;
mod waiting;
mod warning;

pub use self::aside::*;
pub use self::download::*;
pub use self::event::*;
pub use self::filter::*;
pub use self::identity::Identity;
pub use self::key::*;
pub use self::platform::*;
pub use self::recipe::*;
pub use self::request::*;
pub use self::stage::*;
pub use self::toolchain::*;
pub use self::tree::*;
pub use self::waiting::*;
pub use self::warning::*;
