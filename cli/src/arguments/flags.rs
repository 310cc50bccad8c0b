//! The flags of single commands.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use super::{DEF, SHARING, examples};

#[derive(Args)]
pub struct Push {
    #[arg(help = DEF, value_name = "DEF")]
    pub defs: Vec<String>,
    /// Print one JSON object with each stage's status
    #[arg(long)]
    pub json: bool,
    /// After a failure, still build and push the stages that do not depend on it
    #[arg(short, long)]
    pub keep_going: bool,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Write a new secret key into FILE, and print its public key
    #[command(after_help = examples(&[("key generate ci.key", "a new key")]))]
    Generate { file: PathBuf },
    /// Print the public key of the secret key in FILE
    #[command(after_help = examples(&[("key show ci.key", "what others pass to --trust")]))]
    Show { file: PathBuf },
}

#[derive(Args)]
pub struct Backend {
    pub hook: Hook,
    /// Where the front end wants the result
    #[arg(long)]
    pub out: PathBuf,
    #[command(flatten)]
    pub python: Python,
}

/// The one that a wheel is to be installed for.
#[derive(Args)]
pub struct Python {
    /// The Python that runs the hook
    #[arg(long)]
    pub python: PathBuf,
    /// That Python outside its venv
    #[arg(long)]
    pub base_python: PathBuf,
    /// Its tag, such as cp311
    #[arg(long)]
    pub abi: String,
}

#[derive(Clone, ValueEnum)]
pub enum Hook {
    Wheel,
    Editable,
    Sdist,
}

#[derive(Args)]
pub struct Lock {
    /// The toolchains to update, or the stages whose downloads are to be pinned afresh [default: all]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// DIR or FILE.star [default: the nearest engine.star]
    #[arg(long, value_name = "DEF")]
    pub def: Option<String>,
    /// Update nothing, but remove the toolchains that the definition does not name now
    #[arg(long, conflicts_with_all = ["names", "locked"])]
    pub prune: bool,
}

#[derive(Args)]
pub struct Realize {
    #[arg(help = DEF, value_name = "DEF")]
    pub defs: Vec<String>,
    /// Print one JSON object with the outputs and each stage's status
    #[arg(long)]
    pub json: bool,
    /// After a failure, still build the stages that do not depend on it
    #[arg(short, long)]
    pub keep_going: bool,
    /// Make no `result` link
    #[arg(long)]
    pub no_link: bool,
    /// Also copy the output into this folder; several go to DIR/<name>
    #[arg(long, value_name = "DIR", conflicts_with = "dry_run")]
    pub out: Option<PathBuf>,
    /// Say what would be built, and build only what the definition reads
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Build again whenever a source, a tool or the definition changes
    #[arg(short, long, conflicts_with_all = ["dry_run", "release"])]
    pub watch: bool,
    /// Build this stage again with no result and no step reused, and replace the stored ones; it repeats
    #[arg(long, value_name = "NAME", conflicts_with_all = ["dry_run", "watch"])]
    pub rebuild: Vec<String>,
    /// Write a Chrome trace of the stages and steps
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// Write an in-toto statement of what went into the outputs; with a key, it is signed
    #[arg(long, value_name = "FILE", conflicts_with = "dry_run")]
    pub provenance: Option<PathBuf>,
    /// Refuse changes that are not committed, packages that are not locked, and this machine's tools
    #[arg(long)]
    pub release: bool,
    /// Sign and upload each stage as it ends; a cache that fails costs only a warning
    #[arg(long, conflicts_with_all = ["dry_run", "no_cache"], help_heading = SHARING)]
    pub push: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxKind {
    Full,
    Weak,
}

#[derive(Args)]
pub struct Verify {
    #[arg(help = DEF, value_name = "DEF")]
    pub defs: Vec<String>,
    /// Also compare with this file, such as a published wheel
    #[arg(long, value_name = "FILE")]
    pub against: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Dot,
    Mermaid,
}

#[derive(Args)]
pub struct Access {
    /// Show this machine's NVIDIA GPUs and their driver
    #[arg(long)]
    pub gpu: bool,
    /// Allow the network
    #[arg(long, conflicts_with = "offline")]
    pub network: bool,
}

#[derive(Args)]
pub struct Shell {
    #[arg(help = DEF)]
    pub def: Option<String>,
    /// Start as the script would, although a failed run left its folders
    #[arg(long)]
    pub fresh: bool,
    #[command(flatten)]
    pub access: Access,
    /// A line for bash to run in place of the shell
    #[arg(short = 'c', value_name = "LINE", conflicts_with = "command")]
    pub line: Option<OsString>,
    /// A command to run in place of the shell
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Run {
    #[arg(help = DEF)]
    pub def: Option<String>,
    /// A name in the output's bin folder, or a path in the output
    #[arg(short, long, value_name = "NAME")]
    pub program: Option<String>,
    /// Mount the stage's tools and inputs too
    #[arg(long)]
    pub with_tools: bool,
    #[command(flatten)]
    pub access: Access,
    /// The program's arguments
    pub words: Vec<OsString>,
    /// More of them, which may start with a dash
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("limit").args(["max_size", "older_than"]).multiple(true))]
pub struct Gc {
    /// Keep the most recently used, as far as the store stays within this size, such as 20G
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_size: Option<u64>,
    /// Remove only what was last used longer ago than this, such as 30d or 12h
    #[arg(long, value_name = "AGE", value_parser = age)]
    pub older_than: Option<Duration>,
    /// Clean the shared cache in this folder, and not the store
    #[arg(long, value_name = "FOLDER", requires = "limit")]
    pub shared: Option<PathBuf>,
    /// Say what would be removed, and remove nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Hash the store again, and name what is damaged
    #[command(after_help = examples(&[("store check --repair", "drop what is damaged; it is built again when it is needed")]))]
    Check {
        /// Drop what is damaged
        #[arg(long)]
        repair: bool,
    },
    /// Show what takes the space, by kind, by stage and by link
    #[command(alias = "du")]
    #[command(after_help = examples(&[("store usage -v", "with every stage and link")]))]
    Usage,
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let is_zero = text.trim().trim_end_matches(char::is_alphabetic) == "0";
    engine_base::limits::parse_size(text)
        .ok()
        .or(is_zero.then_some(0))
        .ok_or("write a number and a unit, such as 512M or 20G")
}

fn age(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text.trim())
        .map_err(|_| "write a number and a unit, such as 90min, 12h, 30d or 2w")
}
