//! `engine key`.

use anyhow::Result;
use engine_base::Problem;
use engine_core::cache::SecretKey;

use crate::arguments::KeyCommand;
use crate::report;

pub fn run(command: &KeyCommand) -> Result<()> {
    let key = match command {
        KeyCommand::Generate { file } => SecretKey::generate(file),
        KeyCommand::Show { file } => SecretKey::read(file),
    };
    report::line_to_stdout(key.map_err(|error| Problem::of(&error).misuse())?.public())
}
