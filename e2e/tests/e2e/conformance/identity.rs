//! OpenID Connect, and rotating secrets during play.

use nebula_client::Config;
use nebula_client::wire::Now;
use nebula_e2e::{Run, dev::row, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::issuer::{Issuer, Key, claims_of};
use super::mesh::{MESH_TOKEN, Mesh, Service};
use super::player::{Player, config};

const OLD_KEY: &str = "the-old-signing-key-0123456789abcdef";
const NEW_KEY: &str = "the-new-signing-key-0123456789abcdef";
const NEW_MESH_TOKEN: &str = "the-second-mesh-token-0123456789abcdef";

fn presenting(gateway: &Service, token: String) -> Config {
    Config { token, ..config(&[gateway.address]) }
}

/// Waits until a process has logged this many changes of a secret.
fn has_reloaded(service: &Service, secret: &str, times: usize) {
    let changes = || {
        (service.process.stdout() + &service.process.stderr())
            .matches(&format!("the {secret} changed"))
            .count()
    };
    eventually("a secret to be read again", || (changes() >= times).then_some(()).ok_or(secret));
}

#[test]
fn openid_tokens_are_checked_and_the_issuers_keys_rotate() {
    let (old, new) = (Key::new("old"), Key::new("new"));
    let issuer = Issuer::start(&old);
    let mesh = Mesh::start(row(1), 1, 0);
    let args =
        ["--oidc-issuer", &issuer.url, "--oidc-audience", "game", "--name-claim", "name", "--no-anonymous"];
    let gateway = mesh.gateway("g1", &args);
    let now = Now::real().unix_seconds();
    let claims = |name: &str, value: Value| {
        let mut claims =
            json!({"iss": issuer.url, "aud": "game", "sub": "grace", "name": "Grace", "exp": now + 3600});
        claims[name] = value;
        claims
    };

    let ada = Player::join(presenting(&gateway, old.sign(&claims("sub", json!("ada")))));
    let welcome = ada.welcome();
    assert_eq!((welcome.identity, welcome.token), (nebula_auth::identity(&issuer.url, "ada"), String::new()));
    assert_eq!(claims_of(&welcome.session_token)["nm"], "Grace");

    let valid = claims("sub", json!("grace"));
    for (token, cause) in [
        (old.sign(&claims("iss", json!("https://other.example"))), "provider"),
        (old.sign(&claims("aud", json!("other"))), "another application"),
        (old.sign(&claims("exp", json!(now - 120))), "expired"),
        (old.sign_as("none", &valid), "algorithm"),
        (old.sign_as("HS256", &valid), "algorithm"),
        (Key::new("old").sign(&valid), "signature"),
        (welcome.session_token, ""),
        (String::new(), ""),
    ] {
        let refusal = Player::refused(presenting(&gateway, token));
        assert!(!refusal.reason.is_empty() && refusal.reason.contains(cause), "{refusal:?}");
    }

    issuer.publish(&new);
    Player::join(presenting(&gateway, new.sign(&valid)));
    let refusal = Player::refused(presenting(&gateway, old.sign(&valid)));
    assert!(refusal.reason.contains("does not know"), "{refusal:?}");
    ada.plays_on_link(1);
}

#[test]
fn the_signing_key_rotates_without_dropping_anyone() {
    let mesh = Mesh::start(row(1), 1, 0);
    let args = ["--signing-key-file", &mesh.write_secret("signing-key", &[OLD_KEY])];
    let (first, second) = (mesh.gateway("g1", &args), mesh.gateway("g2", &args));
    let (player, absent) =
        (Player::join(config(&[first.address, second.address])), Player::join(config(&[second.address])));
    let (pawn, identity, old_token) = (player.plays_on_link(1), player.welcome().identity, absent.token());
    drop(absent);

    mesh.write_secret("signing-key", &[NEW_KEY, OLD_KEY]);
    [&first, &second].into_iter().for_each(|gateway| has_reloaded(gateway, "signing key", 1));
    player.plays_on_link(1);
    first.process.signal(Signal::TERM);
    assert_eq!((player.plays_on_link(2), &player.welcome().identity), (pawn, &identity));
    let newcomer = Player::join(config(&[second.address]));

    mesh.write_secret("signing-key", &[NEW_KEY]);
    has_reloaded(&second, "signing key", 2);
    assert_eq!(player.plays_on_link(2), pawn);
    assert!(!Player::refused(presenting(&second, old_token)).retry);
    // Whoever joined while both keys were listed holds a token under the new one.
    for known in [player, newcomer] {
        let (token, identity) = (known.token(), known.welcome().identity);
        assert_eq!(Player::join(presenting(&second, token)).welcome().identity, identity);
    }
}

#[test]
fn the_mesh_token_rotates_without_dropping_anyone() {
    let mut mesh = Mesh::start(row(1), 1, 0);
    let args = ["--signing-key-file", &mesh.write_secret("signing-key", &[OLD_KEY])];
    let gateway = mesh.gateway("g1", &args);
    let player = Player::join(config(&[gateway.address]));
    let pawn = player.plays_on_link(1);

    let steps: [&[&str]; 3] =
        [&[MESH_TOKEN, NEW_MESH_TOKEN], &[NEW_MESH_TOKEN, MESH_TOKEN], &[NEW_MESH_TOKEN]];
    for (done, lines) in (1..).zip(steps) {
        mesh.set_mesh_token(lines);
        mesh.services.iter().chain([&gateway]).for_each(|service| has_reloaded(service, "mesh token", done));
        assert_eq!(player.plays_on_link(1), pawn);
    }
    mesh.command(&["status"])
        .env_remove("NEBULA_MESH_TOKEN_FILE")
        .env("NEBULA_MESH_TOKEN", MESH_TOKEN)
        .fails();

    // A process that never knew the old token links with the others, and takes the pawn over.
    mesh.add_worker("w2", 0);
    mesh.wait_for("the new worker", |status| status.workers.len() == 2);
    mesh.services[1].process.signal(Signal::TERM);
    assert!(mesh.services[1].process.wait().success());
    mesh.wait_for("the pawn to move", |status| {
        status.workers.iter().any(|worker| worker.id == "w2" && worker.entities == 1)
    });
    assert_eq!(player.plays_on_link(1), pawn);
}
