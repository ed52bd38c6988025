use nebula_api::backend::*;
use serde_json::json;

use super::*;

fn claim(mesh: &mut Mesh, gateway: &str, identity: &str) -> Vec<FromLedger> {
    let claim = mesh.saved.commit;
    mesh.send(
        gateway,
        ToLedger::Claim { claim, identity: identity.into(), fresh_client_id: 7, presented: None },
    );
    mesh.take(gateway)
}

fn ban(mesh: &mut Mesh, seconds: Option<u32>) {
    mesh.ledger.ban(mesh.now, "eve", BanRequest { reason: "cheating".into(), seconds }, "ada").unwrap();
    mesh.settle();
}

fn list(mesh: &mut Mesh, worker: &str, epoch: u32) {
    let listed = vec![Listing { key: "identity:ada".into(), net_id: 5, epoch }];
    mesh.send(worker, ToLedger::Directory { listed, unlisted: Vec::new() });
}

fn submit(mesh: &mut Mesh, id: &str, to: &str, args: serde_json::Value) -> Result<CommandState, Refusal> {
    let request = CommandRequest { to: to.parse().unwrap(), command: "Give".into(), args, seconds: None };
    let outcome = mesh.ledger.submit_command(mesh.now, id, request).map(|command| command.state);
    mesh.settle();
    outcome
}

fn dispatches(mesh: &mut Mesh, worker: &str) -> Vec<Dispatch> {
    let dispatch =
        |message| if let FromLedger::Backend(Order::Deliver(it)) = message { Some(it) } else { None };
    mesh.take(worker).into_iter().filter_map(dispatch).collect()
}

fn acknowledge(mesh: &mut Mesh, worker: &str, dispatch: &Dispatch, rejection: Option<&str>) {
    let (id, sequence, rejection) = (dispatch.id.clone(), dispatch.sequence, rejection.map(Into::into));
    mesh.send(worker, ToLedger::Backend(Report::Delivered { id, sequence, rejection }));
}

#[test]
fn a_ban_kicks_refuses_outlives_its_leader_and_runs_out() {
    let mut mesh = Mesh::with(&["g1", "g2"]);
    claim(&mut mesh, "g1", "eve");
    assert_eq!(claim(&mut mesh, "g2", "eve"), []);
    mesh.take("g1");
    ban(&mut mesh, Some(1));
    let kick = Order::Kick { identity: "eve".into(), generation: 1, reason: "cheating".into() };
    assert_eq!(mesh.take("g1"), [FromLedger::Backend(kick.clone())]);
    assert!(matches!(mesh.take("g2")[..], [FromLedger::Backend(Order::Banned { .. })]));

    // The kick was lost with the leader.
    mesh.elect();
    let held = vec![HeldSession { identity: "eve".into(), client_id: 7, generation: 1 }];
    mesh.connect("g1", gateway_registration("g1", mesh.processes["g1"].incarnation, true, held));
    assert_eq!(mesh.take("g1"), [FromLedger::Backend(kick)]);
    mesh.send("g1", ToLedger::Release { identity: "eve".into(), generation: 1, end: true });
    assert!(matches!(claim(&mut mesh, "g1", "eve")[..], [FromLedger::Backend(Order::Banned { .. })]));
    mesh.pass(Duration::from_secs(1));
    assert!(matches!(claim(&mut mesh, "g1", "eve")[..], [FromLedger::Granted { .. }]));
    mesh.pass(Duration::from_secs(60));
    assert!(mesh.saved.backend.bans.is_empty());
}

#[test]
fn a_token_is_kept_only_as_a_digest_and_expires() {
    let mut mesh = Mesh::with(&[]);
    let request = TokenRequest { name: "shop".into(), scopes: vec![Scope::Read], seconds: Some(10) };
    mesh.ledger.create_token(mesh.now, request.clone(), "the-secret".into()).unwrap();
    assert!(matches!(mesh.ledger.create_token(mesh.now, request, "x".into()), Err(Refusal::Conflict(_))));
    mesh.settle();
    mesh.elect();
    assert!(!format!("{:?}", mesh.saved).contains("the-secret"));
    assert_eq!(mesh.ledger.token(mesh.now, "the-secret").unwrap().scopes, [Scope::Read]);
    assert_eq!(mesh.ledger.token(mesh.now, "another"), None);
    assert_eq!(mesh.ledger.token(mesh.now + Duration::from_secs(10), "the-secret"), None);
}

#[test]
fn settings_reach_workers_that_are_there_and_those_that_come_later() {
    let mut mesh = Mesh::with(&["w1"]);
    mesh.ledger.set_setting("damage", Some(&json!(12.5))).unwrap();
    assert!(matches!(
        mesh.ledger.set_setting("big", Some(&json!("x".repeat(5000)))),
        Err(Refusal::Invalid(_))
    ));
    mesh.settle();
    let all = FromLedger::Backend(Order::Settings([("damage".into(), json!(12.5))].into()));
    assert_eq!(mesh.take("w1").pop().as_ref(), Some(&all));
    mesh.elect();
    mesh.start("w2");
    mesh.send("w2", ToLedger::Backend(Report::WantsSettings));
    assert_eq!(mesh.take("w2").pop(), Some(all));
}

#[test]
fn commands_wait_for_their_player_and_go_one_at_a_time_until_acknowledged() {
    let mut mesh = Mesh::with(&["w1", "w2"]);
    for id in ["b", "a", "b"] {
        assert_eq!(
            submit(&mut mesh, id, "player:ada", json!({"gold": 5, "id": id})),
            Ok(CommandState::Pending)
        );
    }
    assert!(matches!(submit(&mut mesh, "a", "player:ada", json!({"gold": 6})), Err(Refusal::Conflict(_))));
    mesh.pass(Duration::from_secs(2));
    assert_eq!(dispatches(&mut mesh, "w1"), []);

    list(&mut mesh, "w1", 1);
    mesh.pass(Duration::from_millis(1500));
    let sent = dispatches(&mut mesh, "w1");
    assert!(sent.len() == 2 && sent[0] == sent[1] && sent[0].id == "b", "{sent:?}");

    mesh.elect();
    mesh.resume("w2");
    list(&mut mesh, "w2", 2);
    mesh.pass(Duration::from_millis(100));
    assert_eq!(dispatches(&mut mesh, "w2"), sent[..1]);
    (0..2).for_each(|_| acknowledge(&mut mesh, "w2", &sent[0], None));
    let [next] = &dispatches(&mut mesh, "w2")[..] else { panic!() };
    assert!(next.id == "a" && next.sequence > sent[0].sequence);
    acknowledge(&mut mesh, "w2", next, Some("no room"));

    mesh.elect();
    assert_eq!(
        submit(&mut mesh, "b", "player:ada", json!({"id": "b", "gold": 5})),
        Ok(CommandState::Applied)
    );
    assert_eq!(mesh.ledger.command("a").unwrap().reason.as_deref(), Some("no room"));
    mesh.skip(Duration::from_secs(7 * 24 * 3600));
    mesh.pass(Duration::from_millis(25));
    assert!(mesh.saved.backend.commands.is_empty());
}

#[test]
fn a_command_expires_without_its_target_and_a_full_queue_refuses() {
    let mut mesh = Mesh::with(&["w1"]);
    submit(&mut mesh, "late", "entity:9", json!(null)).unwrap();
    mesh.pass(Duration::from_secs(63));
    assert_eq!(mesh.ledger.command("late").unwrap().state, CommandState::Expired);
    let sent = dispatches(&mut mesh, "w1");
    acknowledge(&mut mesh, "w1", &sent[0], None);
    assert_eq!(mesh.ledger.command("late").unwrap().state, CommandState::Applied);

    let taken = (0..300).filter(|id| submit(&mut mesh, &id.to_string(), "name:door", json!(null)).is_ok());
    assert_eq!(taken.count(), 256);
}
