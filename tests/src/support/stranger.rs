//! The same project in the hands of another user.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::Project;

const ID: u32 = 4242;

fn is_root() -> bool {
    std::fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Only root can become another user. For anyone else, a user namespace with another id stands in.
pub(super) fn command(program: &OsStr) -> Command {
    let mut command = Command::new(if is_root() { program } else { "unshare".as_ref() });
    match is_root() {
        true => command.uid(ID).gid(ID),
        false => command.args([format!("--map-user={ID}"), format!("--map-group={ID}")]).arg(program),
    };
    command
}

impl Project {
    /// A copy of the project in another user's home, with an empty store and only the system's programs.
    pub fn for_a_stranger(&self, name: &str) -> Self {
        let home = self.root().join(name);
        std::fs::create_dir(&home).unwrap();
        let copy = self.elsewhere(&format!("{name}/project"));
        let own = if is_root() { format!(r#"chown -R {ID}:{ID} "$AT""#) } else { String::new() };
        let script = format!(r#"chmod a+x "$AT/.."; cp "$ENGINE" "$AT/engine"; {own}"#);
        self.with_variable("AT", &home).sh(&script);
        let copy = copy.with_variable("HOME", &home).with_variable("PATH", "/usr/bin:/bin");
        Self { binary: home.join("engine"), is_stranger: true, ..copy.without_variables("PYENV_") }
    }
}
