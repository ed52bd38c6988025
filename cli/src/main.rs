//! The `nebula-mesh` binary: every service, and the tools around them.

mod admin;
mod backend;
mod bench;
mod bots;
mod dev;
mod new;
mod scope;
mod secrets;
mod world;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// One seamless multiplayer world on many game servers
#[derive(Parser)]
#[command(name = "nebula-mesh", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a small game to start from
    New(new::Args),
    /// Run a whole mesh on this machine
    Dev(dev::Args),
    /// Run the operator, which starts worker pods and places containers on them
    Operator(nebula_operator::Args),
    /// Run the control plane, which keeps the ledger of workers, leases and players
    Controlplane(nebula_controlplane::Args),
    /// Run a gateway, which players connect to
    Gateway(nebula_gateway::Args),
    /// Run a worker of the sample game
    Arena(nebula_arena::Args),
    /// Show the workers, leases and gateways of a mesh
    Status(admin::StatusArgs),
    /// Move a container to a worker, and wait until it is there
    Move(admin::MoveArgs),
    /// Empty a worker or a gateway, and wait until it is empty
    Drain(admin::DrainArgs),
    /// Activate and list the instances of scope templates
    Scope(backend::Args<scope::Action>),
    /// Find, kick and ban players
    Player(backend::Args<backend::PlayerAction>),
    /// Inspect, export and delete entities
    Entity(backend::Args<backend::EntityAction>),
    /// Change the game's settings while it runs
    Setting(backend::Args<backend::SettingAction>),
    /// Send commands to entities and players
    #[command(name = "command")]
    Instruct(backend::Args<backend::CommandAction>),
    /// Make and revoke tokens for a game's back end
    Token(backend::Args<backend::TokenAction>),
    /// Run clients that play the arena and report what they saw
    Bots(bots::Args),
    /// Work with world files
    #[command(subcommand)]
    World(world::WorldCommand),
    /// Print the custom resource definitions
    Crds(world::CrdsArgs),
    /// Make the Kubernetes Secrets of a mesh, keeping any that exist
    Secrets(secrets::Args),
    /// Run a benchmark
    Bench(bench::Args),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::New(args) => new::run(args),
            Self::Dev(args) => dev::run(args),
            Self::Operator(args) => nebula_operator::run(args),
            Self::Controlplane(args) => nebula_controlplane::run(args),
            Self::Gateway(args) => nebula_gateway::run(args, nebula_arena::PAGE),
            Self::Arena(args) => nebula_arena::run(args),
            Self::Status(args) => admin::status(args),
            Self::Move(args) => admin::move_container(args),
            Self::Drain(args) => admin::drain(args),
            Self::Scope(args) => scope::run(args),
            Self::Player(args) => backend::player(args),
            Self::Entity(args) => backend::entity(args),
            Self::Setting(args) => backend::setting(args),
            Self::Instruct(args) => backend::command(args),
            Self::Token(args) => backend::token(args),
            Self::Bots(args) => bots::run(args),
            Self::World(command) => world::world(command),
            Self::Crds(args) => world::crds(args),
            Self::Secrets(args) => secrets::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "nebula-mesh", &mut script);
                // For bash, clap_complete 4.6 spells a name with a hyphen in two ways, and so matches no subcommand.
                let script = String::from_utf8(script)?.replace("nebula__subcmd__mesh", "nebula__mesh");
                Ok(std::io::stdout().write_all(script.as_bytes())?)
            }
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    nebula_service::init_logs();
    match cli.command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs a tool's async part on the calling thread.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(future)
}
