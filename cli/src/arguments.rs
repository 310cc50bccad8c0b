//! The command line.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

const DEF: &str =
    "NAME, DIR, FILE.star, DIR:NAME or FILE.star:NAME [default: `default` in the nearest engine.star]";

const SHARING: &str = "Sharing";
const REMOTE: &str = "Remote execution";

/// A hermetic, content-addressed build engine for Python packages with native code
#[derive(Parser)]
#[command(name = "engine", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Common {
    /// Set an option of the definition
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// How many jobs may run at once [default: $ENGINE_JOBS, else the number of CPUs]
    #[arg(short, long, global = true, value_name = "N", value_parser = job_count)]
    pub jobs: Option<NonZero<u16>>,
    /// Fail rather than use the network
    #[arg(long, global = true)]
    pub offline: bool,
    /// Fail rather than change engine.lock
    #[arg(long, global = true)]
    pub locked: bool,
    /// Take results from this shared cache: a folder, or a file:, http(s):, s3: or grpc(s): address
    #[arg(long, global = true, value_name = "URL", help_heading = SHARING)]
    pub cache: Vec<String>,
    /// Use what this key has signed
    #[arg(long, global = true, value_name = "PUBLIC_KEY", help_heading = SHARING)]
    pub trust: Vec<String>,
    /// Sign with the secret key in this file [default: the key in $ENGINE_SECRET_KEY]
    #[arg(long, global = true, value_name = "FILE", help_heading = SHARING)]
    pub key: Option<PathBuf>,
    /// Use none of the caches that your settings name
    #[arg(long, global = true, conflicts_with = "cache", help_heading = SHARING)]
    pub no_cache: bool,
    /// Build on this Remote Execution API cluster: grpc(s)://HOST:PORT/INSTANCE [default: $ENGINE_EXECUTOR]
    #[arg(long, global = true, value_name = "URL", help_heading = REMOTE)]
    pub executor: Option<String>,
    /// Send this header to the executor
    #[arg(long, global = true, value_name = "NAME=VALUE", help_heading = REMOTE)]
    pub executor_header: Vec<String>,
    /// How many stages the executor is given at once [default: 64]
    #[arg(long, global = true, value_name = "N", value_parser = job_count, help_heading = REMOTE)]
    pub executor_jobs: Option<NonZero<u16>>,
    /// Ask the executor for workers with this platform property
    #[arg(long, global = true, value_name = "NAME=VALUE", value_parser = assignment, help_heading = REMOTE)]
    pub platform: Vec<(String, String)>,
    /// Build here, although your settings name an executor
    #[arg(long, global = true, conflicts_with = "executor", help_heading = REMOTE)]
    pub no_executor: bool,
    /// Show what stages print, and more detail
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write an engine.star for the Python, CMake, make or autotools project in this folder
    Init,
    /// Build what is missing, and print each output's path
    #[command(visible_alias = "realise", alias = "build")]
    Realize(Realize),
    /// Show a definition's stages and options
    List {
        /// DIR or FILE.star [default: the nearest engine.star]
        def: Option<String>,
    },
    /// Print one stage as JSON, with its key and what the key is made of
    Show {
        #[arg(help = DEF)]
        def: Option<String>,
    },
    /// Print a stage's log
    Log {
        #[arg(help = DEF)]
        def: Option<String>,
    },
    /// Pin toolchains in engine.lock to the newest packages that fit
    Lock(Lock),
    /// Realise stages, sign them, and upload them with their steps
    Push(Push),
    /// Make a key to sign results with, or show its public key
    #[command(subcommand)]
    Key(KeyCommand),
    /// What the hooks of `engine_build` run
    #[command(hide = true)]
    Backend(Backend),
}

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
    Generate { file: PathBuf },
    /// Print the public key of the secret key in FILE
    Show { file: PathBuf },
}

#[derive(Args)]
pub struct Backend {
    pub hook: Hook,
    /// Where the front end wants the result
    #[arg(long)]
    pub out: PathBuf,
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

#[derive(Clone, clap::ValueEnum)]
pub enum Hook {
    Wheel,
    Editable,
    Sdist,
}

#[derive(Args)]
pub struct Lock {
    /// The toolchains to update [default: all]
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
    /// Say what would be built, and build nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Sign and upload each stage as it ends; a cache that fails costs only a warning
    #[arg(long, conflicts_with_all = ["dry_run", "no_cache"], help_heading = SHARING)]
    pub push: bool,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn job_count(text: &str) -> Result<NonZero<u16>, &'static str> {
    text.trim().parse().map_err(|_| "write a number from 1 to 65535")
}
