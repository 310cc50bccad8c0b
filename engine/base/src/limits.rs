//! Sizes as people write them, and the limits that this process runs under.

use anyhow::{Result, bail};

use crate::{Problem, problem};

/// Reads a size such as `512M`, `2G` or `1.5GiB`. The units are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    // The library wants a digit before the point.
    match parse_size::Config::new()
        .with_binary()
        .parse_size(format!("0{}", text.trim().trim_start_matches('+')))
    {
        Ok(bytes @ 1..) => Ok(bytes),
        _ => bail!(
            problem!("{text:?} is not a size").hint("write a number and a unit, such as \"512M\" or \"2G\"")
        ),
    }
}

/// The limit that `ulimit -v` sets, in bytes. It allocates nothing.
pub fn address_space() -> Option<u64> {
    let (limit, _) = nix::sys::resource::getrlimit(nix::sys::resource::Resource::RLIMIT_AS).ok()?;
    Some(limit).filter(|limit| *limit != libc::RLIM_INFINITY)
}

/// For a thread that could not be started.
pub fn no_thread(cause: &dyn std::fmt::Display) -> Problem {
    let problem = problem!("cannot start a thread: {cause}");
    match address_space() {
        Some(limit) => {
            problem.hint(format!("`ulimit -v` allows only {} MiB; raise it, or lower `-j`", limit >> 20))
        }
        None => problem.hint("raise the limit on processes, which `ulimit -u` shows, or lower `-j`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in
            [("2G", 2 << 30), ("512 mb", 512 << 20), ("1.5GiB", 3 << 29), ("100", 100), (".5k", 512)]
        {
            assert_eq!(parse_size(text).unwrap(), bytes);
        }
        for text in ["", "G", "-1G", "0", "2X", "two"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
