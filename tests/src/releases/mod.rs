//! Showing that a wheel came from this commit and these tools.

mod leaks;
mod provenance;
mod verify;
