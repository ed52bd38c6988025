//! The commands of a game's back end, against the arena.

use std::process::Command;

use nebula_client::{Config, Ending};
use nebula_e2e::dev::{Dev, row};
use nebula_e2e::{Run, eventually, nebula_mesh, until};
use serde_json::{Value, json};

use crate::conformance::player::{Player, config};

#[test]
fn a_back_end_finds_rewards_bans_exports_and_deletes_a_player() {
    use_every_command(&Dev::start(&row(2), json!({"replicas": 2}), |_| {}));
}

/// On a loaded machine a process can be slow to answer, and the API then says to try again.
pub fn use_every_command(dev: &Dev) {
    let tool = |line: &str| dev.nebula_mesh(&line.split(' ').collect::<Vec<_>>());
    let read = |line: &str| {
        eventually(line, || tool(line).arg("--json").attempt()).parse::<Value>().expect("it prints JSON")
    };
    let is_refused = |line: &str, why: &str| {
        eventually(line, || Some(tool(line).fails()).filter(|error| error.contains(why)).ok_or(why));
    };
    let fresh = Config { name: "Ada\u{1b}[2J\0".into(), ..config(&[dev.process("g1").udp.unwrap()]) };
    let ada = Player::join(fresh.clone());
    let (identity, returning) = (ada.welcome().identity, Config { token: ada.token(), ..fresh });

    until("the player", || Ok(read("player find aDA")), |found| found["players"][0]["identity"] == identity);
    assert!(!tool("player find").succeeds().contains('\u{1b}'));
    assert_eq!(read("player find bob")["players"], json!([]));

    is_refused("setting set damage 101", "damage must be from 0 to 100");
    is_refused("setting set dammage 1", "it has [damage]");
    read("setting set damage 12.5");
    let expected = json!([{"name": "damage", "value": 12.5, "default": 25.0}]);
    until("the settings", || Ok(read("setting list")), |listed| *listed == expected);

    // A shop has a token of its own, and repeats an order that it is not sure of.
    let secret = tool("token create shop --scopes commands").succeeds();
    let manifest: Value = std::fs::read_to_string(dev.data_dir().join("dev.json")).unwrap().parse().unwrap();
    let url = manifest["controlPlane"].as_str().unwrap();
    let award = || {
        let mut curl = Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "--fail-with-body", "-X", "PUT", "-H", "@-", "--json"]);
        curl.arg(
            json!({"to": format!("player:{identity}"), "command": "Award", "args": {"kills": 3}}).to_string(),
        );
        curl.arg(format!("{url}/v1/commands/order-1"))
            .attempt_with(&format!("Authorization: Bearer {secret}"))
    };
    eventually("the award", || {
        award().and_then(|it| if it.contains("\"applied\"") { Ok(()) } else { Err(it) })
    });
    assert_eq!(read(&format!("entity inspect player:{identity}"))["fields"]["kills"], 3);
    let mut ban_by_shop = nebula_mesh(&["player", "ban", &identity, "--url", url]);
    assert!(ban_by_shop.env("NEBULA_MESH_TOKEN", &secret).fails().contains("lacks the scope moderate"));
    let send = |args: &str| format!("command send player:{identity} Award {args}");
    is_refused(&send(r#"{"kills":-1} --id bad"#), "kills: expected u16, not -1");
    is_refused(&send(r#"{"kills":65535} --id full --wait-seconds 120"#), "the score is full");

    tool(&format!("player ban {identity} --reason cheating")).succeeds();
    assert!(matches!(ada.ending(), Ending::Kicked(kicked) if kicked.reason == "cheating"));
    assert_eq!(Player::refused(returning.clone()).reason, "cheating");
    eventually("the pawn to go", || {
        let found = tool(&format!("entity inspect player:{identity}")).attempt();
        found.err().filter(|error| error.contains("is not in the world")).ok_or("it is there")
    });
    read(&send(r#"{"kills":4} --id order-2"#));
    let report = read(&format!("player inspect {identity}"));
    assert_eq!((&report["online"], &report["pendingCommands"]), (&Value::Null, &json!(["order-2"])));

    tool(&format!("player unban {identity}")).succeeds();
    let ada = Player::join(returning.clone());
    read(&send(r#"{"kills":4} --id order-2 --wait-seconds 120"#));
    let export = || Ok(read(&format!("entity export player:{identity}")));
    assert_eq!(until("a worker to read it", export, |it| it["unreadable"].is_null())["fields"]["kills"], 7);

    tool(&format!("player kick {identity}")).succeeds();
    assert!(matches!(ada.ending(), Ending::Kicked(_)));
    read(&format!("entity delete player:{identity}"));
    is_refused(&format!("entity export player:{identity}"), "nothing is saved");
    tool("token revoke shop").succeeds();
    assert!(award().unwrap_err().contains("revoked"));
}
