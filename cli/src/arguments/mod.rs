//! The command line: the commands, and the flags that they share.

use std::num::NonZero;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

pub use self::flags::*;

mod flags;

const DEF: &str =
    "NAME, DIR, FILE.star, DIR:NAME or FILE.star:NAME [default: `default` in the nearest engine.star]";

const SHARING: &str = "Sharing";
const REMOTE: &str = "Remote execution";

/// A hermetic, content-addressed build engine for Python packages with native code
#[derive(Parser)]
#[command(name = "engine", version, next_display_order = 100)]
#[command(after_help = examples(&[("init && engine realize", "build a project as it is"), ("help realize", "more on one command")]))]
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
    /// Where scripts run; `weak` is for machines that deny namespaces [default: $ENGINE_SANDBOX, else full]
    #[arg(long, global = true, value_name = "KIND")]
    pub sandbox: Option<SandboxKind>,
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
    /// Run scripts here, and send their steps to the executor [default: $ENGINE_REMOTE_STEPS]
    #[arg(long, global = true, help_heading = REMOTE)]
    pub remote_steps: bool,
    /// How many stages, or steps, the executor is given at once [default: 64]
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
    /// Write an engine.star for the Python, CMake, Meson, cargo, make or autotools project in this folder
    #[command(after_help = examples(&[("init && engine realize", "build a project as it is")]))]
    Init,
    /// Build what is missing, and print each output's path
    #[command(visible_alias = "realise", alias = "build")]
    #[command(after_help = examples(&[("realize", "build `default`, and link it as ./result"), ("realize kernels --set debug=1", "build one stage, with an option"), ("realize --watch", "build again on each save"), ("realize --release --provenance dist/wheel.intoto.json --out dist", "make a release")]))]
    Realize(Realize),
    /// Build the wheel, and install it into the active environment so that edits show
    #[command(after_help = examples(&[("develop", "install `default`; after an edit to native code, run `engine realize`")]))]
    Develop {
        #[arg(help = DEF)]
        def: Option<String>,
    },
    /// Say why each stage was last built, and what has changed since
    #[command(after_help = examples(&[("explain", "the files, variables, options and tools behind each rebuild"), ("explain kernels -v", "with every file and step")]))]
    Explain {
        #[arg(help = DEF, value_name = "DEF")]
        defs: Vec<String>,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Build again with no reuse, compare, and name the files that differ
    #[command(after_help = examples(&[("verify", "see that `default` is reproducible"), ("verify --against downloads/ops-1.4-py3-none-any.whl", "check a published wheel")]))]
    Verify(Verify),
    /// Show a definition's stages and options
    #[command(after_help = examples(&[("list", "of the nearest engine.star"), ("list ci.star", "of another file")]))]
    List {
        /// DIR or FILE.star [default: the nearest engine.star]
        def: Option<String>,
    },
    /// Print one stage as JSON, with its key and what the key is made of
    #[command(after_help = examples(&[("show kernels | jq .ingredients.variable", "the variables that a stage gets")]))]
    Show {
        #[arg(help = DEF)]
        def: Option<String>,
    },
    /// Draw the stages, and which of them are cached
    #[command(after_help = examples(&[("graph", "as a tree"), ("graph --format dot | dot -Tsvg > graph.svg", "as a picture")]))]
    Graph {
        #[arg(help = DEF, value_name = "DEF")]
        defs: Vec<String>,
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Print a stage's log
    #[command(after_help = examples(&[("log kernels", "of its last failure, or else of its result")]))]
    Log {
        #[arg(help = DEF)]
        def: Option<String>,
        /// Leave paths as the stage printed them
        #[arg(long)]
        raw: bool,
    },
    /// Open a shell in a stage's sandbox; after a failure, as the stage left it
    #[command(after_help = examples(&[("shell kernels", "look around"), ("shell kernels -- cc --version", "run one command")]))]
    Shell(Shell),
    /// Run a program from a stage's output, with its runtime mounted
    #[command(after_help = examples(&[("run tool -- --help", "the stage's only program, or the one with its name"), ("run kernels --gpu --program bench", "bin/bench, on this machine's GPU")]))]
    Run(Run),
    /// Write a compile_commands.json for clangd and other editors' tools
    #[command(after_help = examples(&[("compile-commands", "for all that `default` compiles")]))]
    CompileCommands {
        #[arg(help = DEF, value_name = "DEF")]
        defs: Vec<String>,
        /// Where to write it [default: compile_commands.json beside the definition]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Pin toolchains in engine.lock to the newest packages that fit
    #[command(after_help = examples(&[("lock", "update every toolchain"), ("lock --locked", "see that the file fits the definition")]))]
    Lock(Lock),
    /// Realise stages, sign them, and upload them with their steps
    #[command(after_help = examples(&[("push --cache s3://builds/engine --key ci.key", "share `default` and all that it needs")]))]
    Push(Push),
    /// Make a key to sign results with, or show its public key
    #[command(subcommand)]
    #[command(after_help = examples(&[("key generate ci.key", "a new key; others pass what it prints to --trust")]))]
    Key(KeyCommand),
    /// Free space in the store; with no flag, all that no link or running build needs
    #[command(after_help = examples(&[("gc", "keep only what `result` links need"), ("gc --max-size 20G --older-than 30d", "also keep what was used lately and fits")]))]
    Gc(Gc),
    /// Check the store, or show what takes its space
    #[command(subcommand)]
    #[command(after_help = examples(&[("store usage", "where the disk went"), ("store check --repair", "drop what is damaged")]))]
    Store(StoreCommand),
    /// Try the store, the sandbox, tracing and each cache, and name the remedy for what fails
    #[command(after_help = examples(&[("doctor", "check this machine"), ("doctor --sandbox weak", "in a container that denies namespaces")]))]
    Doctor,
    /// Print a script that completes engine's command lines
    #[command(after_help = examples(&[("completions bash > ~/.local/share/bash-completion/completions/engine", "for bash")]))]
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, or write one for each command
    #[command(after_help = examples(&[("man | man -l -", "read it"), ("man --out ~/.local/share/man/man1", "install all pages")]))]
    Man {
        /// Write engine.1, engine-realize.1 and the others into this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// What the hooks of `engine_build` run
    #[command(hide = true)]
    Backend(Backend),
}

/// The end of a command's help.
fn examples(all: &[(&str, &str)]) -> String {
    let lines = all.iter().map(|(command, what)| format!("\n  # {what}\n  engine {command}"));
    format!("Examples:{}", lines.collect::<String>())
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub fn job_count(text: &str) -> Result<NonZero<u16>, &'static str> {
    text.trim().parse().map_err(|_| "write a number from 1 to 65535")
}
