//! `player`, `entity`, `setting`, `command` and `token`: the back end's API, from a shell.

mod text;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use nebula_api::backend::*;
use nebula_api::{Client, ClientError};
use serde_json::{Value, json};

use crate::admin::Target;
use crate::block_on;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(mut_args = |arg| arg.global(true))]
pub struct Args<Action: Subcommand> {
    #[command(subcommand)]
    pub action: Action,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Subcommand)]
pub enum PlayerAction {
    /// List the players who are connected
    Find {
        /// Any part of a name, in any case
        name: Option<String>,
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
    },
    /// Show a player's connection, ban and waiting commands
    Inspect { identity: String },
    /// End a player's session. The player may join again
    Kick {
        identity: String,
        /// What the player is told
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Kick a player, and refuse them from now on
    Ban {
        identity: String,
        /// What the player is told
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
        /// How long it lasts [default: for good]
        #[arg(long)]
        seconds: Option<u32>,
    },
    /// Lift a ban
    Unban { identity: String },
    /// List the bans
    Bans,
}

#[derive(Subcommand)]
pub enum EntityAction {
    /// Show a live entity and all its fields
    Inspect {
        /// player:IDENTITY, name:NAME or entity:ID
        address: Address,
    },
    /// Print what is saved of an entity, as JSON
    Export {
        /// player:IDENTITY, name:NAME or entity:ID
        address: Address,
    },
    /// Delete what is saved of an entity, for good, and remove it from the world
    Delete {
        /// player:IDENTITY, name:NAME or entity:ID
        address: Address,
    },
}

#[derive(Subcommand)]
pub enum SettingAction {
    /// List the game's settings
    List,
    /// Change a setting on every worker
    Set {
        name: String,
        /// JSON. A bare word is a string
        #[arg(value_parser = parse_json, allow_hyphen_values = true)]
        value: Value,
    },
    /// Go back to the game's default
    Unset { name: String },
}

#[derive(Subcommand)]
pub enum CommandAction {
    /// Have an entity run a command once, now or when it is next in the world
    Send {
        /// player:IDENTITY, name:NAME or entity:ID
        to: Address,
        /// Its name in the game
        command: String,
        /// Its arguments, as JSON
        #[arg(value_parser = parse_json)]
        args: Option<Value>,
        /// Sending the same id again does nothing more
        #[arg(long)]
        id: String,
        /// How long it may wait for its target [default: 30 days for a player, and otherwise 60]
        #[arg(long)]
        seconds: Option<u32>,
        /// Fail unless it is applied within this time
        #[arg(long, value_name = "SECONDS")]
        wait_seconds: Option<u32>,
    },
    /// Show what became of a command
    Status { id: String },
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make a token, and print it. It cannot be shown again
    Create {
        name: String,
        /// read, moderate, settings, commands, export or delete
        #[arg(long, required = true, value_delimiter = ',')]
        scopes: Vec<Scope>,
        /// How long it lasts [default: until it is revoked]
        #[arg(long)]
        seconds: Option<u32>,
    },
    /// List the tokens
    List,
    /// Make a token useless at once
    Revoke { name: String },
}

fn parse_json(text: &str) -> Result<Value> {
    let text = text.trim_start_matches('\u{feff}');
    match text.parse() {
        Err(_) if !text.trim_start().starts_with(['{', '[', '"']) => Ok(text.into()),
        parsed => Ok(parsed?),
    }
}

pub fn player(Args { action, target }: Args<PlayerAction>) -> Result<()> {
    with_client(&target, async |client| match action {
        PlayerAction::Find { name, limit } => {
            let query = PlayerQuery { name, identity: None, limit: Some(limit.into()) };
            let found = client.query(&["players"], &query).await?;
            target.print(&found, &text::players(&found))
        }
        PlayerAction::Inspect { identity } => {
            let report = client.get(&["players", &identity]).await?;
            target.print(&report, &text::player(&report))
        }
        PlayerAction::Kick { identity, reason } => {
            let () = client.post(&["players", &identity, "kick"], &KickRequest { reason }).await?;
            done(&target, &identity, "kicked")
        }
        PlayerAction::Ban { identity, reason, seconds } => {
            let ban: Ban = client.put(&["bans", &identity], &BanRequest { reason, seconds }).await?;
            target.print(&ban, &text::bans(std::slice::from_ref(&ban)))
        }
        PlayerAction::Unban { identity } => {
            client.delete(&["bans", &identity]).await?;
            done(&target, &identity, "unbanned")
        }
        PlayerAction::Bans => {
            let mut all: Vec<Ban> = Vec::new();
            loop {
                let after = all.last().map_or("", |ban| &ban.identity);
                let page: Vec<Ban> = client.query(&["bans"], &[("after", after)]).await?;
                if page.is_empty() {
                    return target.print(&all, &text::bans(&all));
                }
                all.extend(page);
            }
        }
    })
}

pub fn entity(Args { action, target }: Args<EntityAction>) -> Result<()> {
    with_client(&target, async |client| match action {
        EntityAction::Inspect { address } => {
            let found = client.get(&["entities", &address.to_string()]).await?;
            target.print(&found, &text::entity(&found))
        }
        EntityAction::Export { address } => {
            let export: Export = client.get(&["saved", &address.to_string()]).await?;
            target.print(&export, &serde_json::to_string_pretty(&export)?)
        }
        EntityAction::Delete { address } => {
            client.delete(&["saved", &address.to_string()]).await?;
            done(&target, &address.to_string(), "deleted")
        }
    })
}

pub fn setting(Args { action, target }: Args<SettingAction>) -> Result<()> {
    with_client(&target, async |client| match action {
        SettingAction::List => {
            let all: Vec<Setting> = client.get(&["settings"]).await?;
            target.print(&all, &text::settings(&all))
        }
        SettingAction::Set { name, value } => {
            let () = client.put(&["settings", &name], &SettingRequest { value }).await?;
            done(&target, &name, "set")
        }
        SettingAction::Unset { name } => {
            client.delete(&["settings", &name]).await?;
            done(&target, &name, "unset")
        }
    })
}

pub fn command(Args { action, target }: Args<CommandAction>) -> Result<()> {
    with_client(&target, async |client| match action {
        CommandAction::Send { to, command, args, id, seconds, wait_seconds } => {
            let request = CommandRequest { to, command, args: args.unwrap_or_default(), seconds };
            let mut sent: Command = client.put(&["commands", &id], &request).await?;
            let deadline =
                tokio::time::Instant::now() + Duration::from_secs(wait_seconds.unwrap_or(0).into());
            while sent.state == CommandState::Pending && tokio::time::Instant::now() < deadline {
                tokio::time::sleep(POLL_INTERVAL).await;
                match client.get(&["commands", &id]).await {
                    Err(ClientError::Unavailable { .. }) => {}
                    found => sent = found?,
                }
            }
            if matches!(sent.state, CommandState::Rejected | CommandState::Expired) {
                bail!("{}", text::command(&sent));
            }
            ensure!(
                sent.state == CommandState::Applied || wait_seconds.is_none(),
                "{id} is still waiting for {}",
                sent.to
            );
            target.print(&sent, &text::command(&sent))
        }
        CommandAction::Status { id } => {
            let found = client.get(&["commands", &id]).await?;
            target.print(&found, &text::command(&found))
        }
    })
}

pub fn token(Args { action, target }: Args<TokenAction>) -> Result<()> {
    with_client(&target, async |client| match action {
        TokenAction::Create { name, scopes, seconds } => {
            let token: Token = client.post(&["tokens"], &TokenRequest { name, scopes, seconds }).await?;
            target.print(&token, token.secret.as_deref().unwrap_or_default())
        }
        TokenAction::List => {
            let all: Vec<Token> = client.get(&["tokens"]).await?;
            target.print(&all, &text::tokens(&all))
        }
        TokenAction::Revoke { name } => {
            client.delete(&["tokens", &name]).await?;
            done(&target, &name, "revoked")
        }
    })
}

fn with_client(target: &Target, act: impl AsyncFnOnce(Client) -> Result<()>) -> Result<()> {
    block_on(async { act(target.client()?).await })
}

fn done(target: &Target, subject: &str, outcome: &str) -> Result<()> {
    target.print(&json!({ "id": subject, outcome: true }), &format!("{subject} is {outcome}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_word_is_a_string_but_broken_json_is_an_error() {
        let parsed = ["50", "-1.5", "true", "hello there", "\u{feff}{\"a\": 1}\r\n"]
            .map(|text| parse_json(text).unwrap());
        assert_eq!(parsed, [json!(50), json!(-1.5), json!(true), json!("hello there"), json!({"a": 1})]);
        assert!(parse_json("{gold: 5}").is_err());
    }
}
