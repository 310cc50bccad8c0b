//! `pinned_tools` and `engine.lock`.

mod python;
