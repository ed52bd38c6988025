//! The server and its clients, over real sockets and SQLite.

use clap::Parser;
use nebula_api::{
    Client, ClientError, ControlPlaneUrl, FromLedger, GatewayRegistration, Link, LinkEvent, Status, ToLedger,
};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::*;

const TOKEN: &str = "the-mesh-token";
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    args: Args,
}

struct Server {
    url: ControlPlaneUrl,
    token: watch::Sender<Keyring>,
    stop: watch::Sender<bool>,
    task: JoinHandle<Result<()>>,
}

impl Server {
    /// Nobody dies of silence here, and no standby loses patience.
    async fn start(dir: &Path, id: &str) -> Self {
        let args = Flags::parse_from(["", "--database-url=unused", "--lifetime-ms=600000", "--id", id]).args;
        let listener = bind_tcp("the API", "127.0.0.1:0".parse().unwrap()).unwrap();
        let address = listener.local_addr().unwrap();
        let (token, stop) = (watch::Sender::new(Keyring::parse(TOKEN).unwrap()), watch::Sender::new(false));
        let instance = Instance::new(&args, address.port(), &Registry::new(), stop.subscribe()).unwrap();
        let store = Sqlite::open(&dir.join("ledger.db")).unwrap();
        let task = tokio::spawn(instance.serve(listener, token.subscribe(), store));
        let server = Self { url: format!("http://{address}").parse().unwrap(), token, stop, task };
        server.until(|_| true).await;
        server
    }

    async fn until(&self, wanted: impl Fn(&Status) -> bool) {
        let poll = async {
            while !Client::new(self.url.clone(), TOKEN).status().await.is_ok_and(|status| wanted(&status)) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, poll).await.unwrap();
    }

    async fn gateway(&self, probe: Option<SocketAddr>) -> Link {
        let mut link = Link::open(self.url.clone(), self.token.subscribe(), || {});
        register(&mut link, false, probe).await;
        link
    }
}

async fn next(link: &mut Link) -> LinkEvent {
    timeout(PATIENCE, link.next_event()).await.unwrap()
}

async fn register(link: &mut Link, resuming: bool, probe: Option<SocketAddr>) {
    assert_eq!(next(link).await, LinkEvent::Up);
    let registration =
        GatewayRegistration { id: "g1".into(), incarnation: 1, resuming, probe, sessions: Vec::new() };
    link.send(ToLedger::RegisterGateway(registration));
    assert!(
        matches!(next(link).await, LinkEvent::Message(FromLedger::Snapshot(rows)) if rows.gateways.len() == 1)
    );
}

fn claim(claim: u64, identity: String) -> ToLedger {
    ToLedger::Claim { claim, identity, fresh_client_id: claim, presented: None }
}

#[tokio::test]
async fn the_token_is_needed_and_rotates_without_dropping_a_stream() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let mut link = server.gateway(None).await;
    let refusal = async |token| match Client::new(server.url.clone(), token).drain("nobody").await {
        Err(ClientError::Refused(message)) => message,
        other => panic!("{other:?}"),
    };
    assert_eq!(refusal("next").await, "the mesh token is wrong");

    server.token.send_replace(Keyring::parse("next").unwrap());
    assert_eq!(refusal(TOKEN).await, "the mesh token is wrong");
    assert_eq!(refusal("next").await, "there is no worker or gateway \"nobody\"");
    Client::new(server.url.clone(), "next").drain("g1").await.unwrap();
    assert!(matches!(next(&mut link).await, LinkEvent::Message(FromLedger::Changes(_))));
}

#[tokio::test]
async fn a_standby_passes_streams_on_and_takes_over() {
    let dir = tempfile::tempdir().unwrap();
    let leader = Server::start(dir.path(), "one").await;
    let standby = Server::start(dir.path(), "two").await;
    let mut link = standby.gateway(None).await;
    leader.until(|status| status.gateways.len() == 1).await;

    leader.stop.send_replace(true);
    leader.task.await.unwrap().unwrap();
    assert_eq!(next(&mut link).await, LinkEvent::Down);
    register(&mut link, true, None).await;
    link.send(ToLedger::Leave);
    link.finish().await;
    standby.until(|status| status.gateways.is_empty()).await;
}

#[tokio::test]
async fn a_process_whose_port_has_closed_is_dead_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let port = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let link = server.gateway(port.local_addr().ok()).await;
    let (probe, _) = timeout(PATIENCE, port.accept()).await.unwrap().unwrap();
    probe.readable().await.unwrap();
    drop((link, port));
    server.until(|status| status.gateways.is_empty()).await;
}

#[tokio::test]
async fn a_thousand_claims_share_a_few_commits() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let mut link = server.gateway(None).await;
    (0..1000).for_each(|number| link.send(claim(number, format!("player-{number}"))));
    for number in 0..1000 {
        assert!(
            matches!(next(&mut link).await, LinkEvent::Message(FromLedger::Granted { claim, .. }) if claim == number)
        );
    }
    let mut store = Sqlite::open(&dir.path().join("ledger.db")).unwrap();
    let leadership = store.leadership().await.unwrap();
    assert!(leadership.commit_number < 250, "{leadership:?}");
    assert_eq!(store.load(&leadership).await.unwrap().sessions.len(), 1000);
}

#[tokio::test]
async fn text_that_a_store_cannot_hold_ends_only_its_own_stream() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let mut link = server.gateway(None).await;
    link.send(claim(1, r"not a \u0000".into()));
    assert!(matches!(next(&mut link).await, LinkEvent::Message(FromLedger::Granted { .. })));
    link.send(claim(2, "a\0b".into()));
    assert_eq!(next(&mut link).await, LinkEvent::Down);
    register(&mut link, true, None).await;
}

#[tokio::test]
async fn a_message_of_many_frames_arrives_whole() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let mut link = Link::open(server.url.clone(), server.token.subscribe(), || {});
    assert_eq!(next(&mut link).await, LinkEvent::Up);
    link.send(ToLedger::RegisterOperator { id: "operator".into() });
    let mut world = nebula_world::WorldSpec::grid(16, 40.0);
    world.containers.iter_mut().for_each(|container| container.content = Some("格".repeat(333)));
    link.send(ToLedger::Intent(nebula_api::Intent::SetWorld(world.clone())));
    let mut mirror = nebula_api::Mirror::default();
    while mirror.world.is_none() {
        match next(&mut link).await {
            LinkEvent::Message(FromLedger::Snapshot(rows)) => mirror.world = rows.world.map(|world| *world),
            LinkEvent::Message(FromLedger::Changes(changes)) => {
                changes.into_iter().for_each(|it| mirror.apply(it))
            }
            other => assert_ne!(other, LinkEvent::Down),
        }
    }
    assert_eq!(mirror.world, Some(world));
}

#[tokio::test]
async fn a_copy_of_the_rows_is_sent_only_if_it_is_newer_than_the_leaders() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let mut link = server.gateway(None).await;
    // The stream ends if the server gets to read it.
    let copy = |version| {
        let scopes = vec![nebula_api::ScopeRow { key: "\0".into(), state: nebula_api::ScopeState::Active }];
        ToLedger::Remembered(nebula_api::Snapshot { version, scopes, ..Default::default() })
    };
    link.send(copy(0));
    link.send(claim(1, "ada".into()));
    assert!(matches!(next(&mut link).await, LinkEvent::Message(FromLedger::Granted { .. })));
    link.send(copy(u64::MAX));
    assert_eq!(next(&mut link).await, LinkEvent::Down);
}

#[tokio::test]
async fn a_long_message_passes_and_a_value_too_deep_for_a_worker_is_refused() {
    use nebula_api::backend::Report;
    use serde_json::{Value, json};

    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let mut link = server.gateway(None).await;
    link.send(ToLedger::Backend(Report::Answer { ticket: u64::MAX, answer: Err("x".repeat(17 << 20)) }));
    link.send(claim(1, "ada".into()));
    assert!(matches!(next(&mut link).await, LinkEvent::Message(FromLedger::Granted { .. })));

    let (client, deep) =
        (Client::new(server.url.clone(), TOKEN), (0..125).fold(json!(0), |it, _| json!([it])));
    let command = json!({"to": "player:ada", "command": "Heal", "args": deep});
    for (route, body) in [("settings", json!({"value": deep})), ("commands", command)] {
        let outcome: Result<Value, _> = client.put(&[route, "deep"], &body).await;
        assert_eq!(outcome.unwrap_err().to_string(), "a value may be nested 64 deep");
    }
}

#[tokio::test]
async fn a_token_opens_its_own_scopes_and_nothing_else_until_it_is_revoked() {
    use nebula_api::backend::{Scope, Token, TokenRequest};
    use serde_json::{Value, json};

    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path(), "one").await;
    let admin = Client::new(server.url.clone(), TOKEN);
    let command = json!({"to": "player:ada", "command": "Heal"});
    for scope in Scope::ALL {
        let request = TokenRequest { name: "a/b c".into(), scopes: vec![scope], seconds: None };
        let token: Token = admin.post(&["tokens"], &request).await.unwrap();
        let client = Client::new(server.url.clone(), &token.secret.unwrap());
        let tries: [(Option<Scope>, Result<Value, _>); _] = [
            (Some(Scope::Read), client.get(&["status"]).await),
            (Some(Scope::Read), client.get(&["players"]).await),
            (Some(Scope::Read), client.get(&["players", "ada"]).await),
            (Some(Scope::Read), client.get(&["bans"]).await),
            (Some(Scope::Read), client.get(&["entities", "name:door"]).await),
            (Some(Scope::Moderate), client.post(&["players", "ada", "kick"], &json!({})).await),
            (Some(Scope::Moderate), client.put(&["bans", "eve"], &json!({})).await),
            (Some(Scope::Moderate), client.delete(&["bans", "eve"]).await.map(Value::from)),
            (Some(Scope::Settings), client.put(&["settings", "damage"], &json!({"value": 1})).await),
            (Some(Scope::Settings), client.delete(&["settings", "damage"]).await.map(Value::from)),
            (Some(Scope::Commands), client.put(&["commands", "1"], &command).await),
            (Some(Scope::Export), client.get(&["saved", "player:ada"]).await),
            (Some(Scope::Delete), client.delete(&["saved", "player:ada"]).await.map(Value::from)),
            (None, client.get(&["tokens"]).await),
            (None, client.post(&["tokens"], &request).await),
            (Some(Scope::Operate), client.post(&["drain"], &json!({"id": "g1"})).await),
            (Some(Scope::Operate), client.post(&["move"], &json!({"container": "a", "worker": "w1"})).await),
            (Some(Scope::Activate), client.put(&["scopes", "cave/1"], &json!({})).await),
            (Some(Scope::Read), client.get(&["leases", "a"]).await),
            (Some(Scope::Read), client.get(&["map"]).await),
            (Some(Scope::Read), client.get(&["events"]).await),
            (None, client.get(&["stream"]).await),
        ];
        for (number, (needed, outcome)) in tries.into_iter().enumerate() {
            let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            let is_forbidden = message.contains("lacks the scope") || message == "this needs the mesh token";
            assert_eq!(is_forbidden, needed != Some(scope), "{scope:?} on route {number}: {message}");
        }
        admin.delete(&["tokens", "a/b c"]).await.unwrap();
        assert_eq!(
            client.status().await.unwrap_err().to_string(),
            "the token is unknown, revoked or expired"
        );
    }
}
