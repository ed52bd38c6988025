//! A gateway whose clients are shared among threads.

use nebula_e2e::dev::row;
use nebula_e2e::{Run, until};
use rustix::process::Signal;

use super::mesh::Mesh;
use super::player::{Player, config};

#[test]
fn threads_share_the_players_and_drain_as_one() {
    let mesh = Mesh::start(row(1), 1, 0);
    let (mut first, mut second) =
        (mesh.gateway("g1", &["--threads=2"]), mesh.gateway("g2", &["--threads=2"]));
    let players = Vec::from_iter((0..24).map(|_| Player::start(config(&[first.address, second.address]))));
    let pawns = Vec::from_iter(players.iter().map(|player| player.plays_on_link(1)));
    let are_all_on = |ids: [&str; 2]| {
        mesh.wait_for("both threads to have players", |status| {
            let busy = Vec::from_iter(status.gateways.iter().filter(|it| it.clients > 0));
            busy.iter().map(|it| &it.id).eq(&ids) && status.totals.players == 24
        })
    };
    are_all_on(["g1", "g1~1"]);
    until("the metrics of both", || Ok(first.metrics().sum("nebula_gateway_clients")), |sum| *sum == 24.0);
    let views = || {
        Ok::<_, String>(Vec::from_iter(players.iter().map(|it| it.game().connection.view().replicas().len())))
    };
    until("each to see all", views, |views| views.iter().all(|held| *held == 24));

    mesh.command(&["drain", "g1~1"]).succeeds();
    assert!(first.process.wait().success());
    assert!(players.iter().map(|player| player.plays_on_link(2)).eq(pawns));
    assert_eq!(are_all_on(["g2", "g2~1"]).gateways.len(), 2);

    second.process.signal(Signal::INT);
    assert!(second.process.wait().success());
    mesh.wait_for("both threads to have left", |status| status.gateways.is_empty());
}
