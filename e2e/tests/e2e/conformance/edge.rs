//! What load balancers, NATs and overload do to UDP.

use std::net::UdpSocket;
use std::time::Duration;

use nebula_client::wire::RejectCode;
use nebula_client::{Config, Encryption, Ending};
use nebula_e2e::{Process, dev::row, nebula_mesh, until};
use nebula_transport::{DisconnectReason, ServerIdentity};
use rustix::process::Signal;
use serde_json::Value;

use super::balancer::Balancer;
use super::mesh::Mesh;
use super::player::{Player, config};

#[test]
fn a_player_keeps_one_pawn_whatever_happens_to_its_flow() {
    let mesh = Mesh::start(row(1), 1, 0);
    let (first, second) = (mesh.gateway("g1", &[]), mesh.gateway("g2", &[]));
    let balancer = Balancer::start(first.address);
    let player =
        Player::join(Config { stall_timeout: Duration::from_secs(2), ..config(&[balancer.address]) });
    let (pawn, welcome) = (player.plays_on_link(1), player.welcome());

    let faults: [&dyn Fn(); 4] = [
        &|| balancer.send_present_flows_to(None),
        &|| {
            balancer.send_new_flows_to(second.address);
            balancer.send_present_flows_to(Some(second.address));
        },
        &|| balancer.change_source_ports(),
        &|| {
            balancer.send_new_flows_to(first.address);
            second.process.signal(Signal::KILL);
        },
    ];
    for (link, fault) in (2..).zip(faults) {
        fault();
        assert_eq!(player.plays_on_link(link), pawn);
        let again = player.welcome();
        assert!(
            again.reclaimed && (again.client_id, &again.identity) == (welcome.client_id, &welcome.identity)
        );
    }
    mesh.wait_for("the one pawn", |status| status.totals.entities == 1);
}

#[test]
fn two_hundred_clients_behind_one_address_join_and_move_on_before_their_gateway_exits() {
    let mesh = Mesh::start(nebula_world::WorldSpec::grid(4, 200.0), 1, 0);
    let (mut leaving, staying) = (mesh.gateway("g1", &[]), mesh.gateway("g2", &[]));
    let gateways = format!("{},{}", leaving.address, staying.address);
    let mut bots = Process::spawn(&mut nebula_mesh(&[
        "bots",
        "--json",
        "--count",
        "200",
        "--input-rate",
        "20",
        "--gateway",
        &gateways,
    ]));
    bots.wait_for("200 bots joined");

    leaving.process.signal(Signal::TERM);
    assert!(leaving.process.wait().success());
    let status = mesh.wait_for("all to be on the other gateway", |status| {
        status.gateways.iter().any(|gateway| gateway.clients == 200)
    });
    assert_eq!(status.totals.entities, 200);
    bots.signal(Signal::INT);
    assert!(bots.wait().success());
    let report: Value = serde_json::from_str(&bots.stdout()).unwrap();
    assert!(report["drains"].as_u64() > Some(0), "{report:#}");
    for count in ["pawnChanges", "entitiesDoubled", "epochRegressions", "malformed"] {
        assert_eq!(report[count], 0, "{count} in {report:#}");
    }
}

#[test]
fn a_full_gateway_gives_newcomers_a_reason_and_counts_what_it_and_the_kernel_drop() {
    let mesh = Mesh::start(row(1), 1, 0);
    let gateway = mesh.gateway("g1", &["--max-clients", "1"]);
    let player = Player::join(config(&[gateway.address]));

    let newcomer =
        Player::start(Config { give_up_after: Some(Duration::from_secs(3)), ..config(&[gateway.address]) });
    assert!(newcomer.ending().to_string().contains("full"), "{}", newcomer.ending());

    // A stopped process reads nothing, so its socket's buffer overflows.
    let junk = UdpSocket::bind("127.0.0.1:0").unwrap();
    gateway.process.signal(Signal::STOP);
    (0..6000).for_each(|_| _ = junk.send_to(&[0xff; 1400], gateway.address));
    gateway.process.signal(Signal::CONT);
    for reason in ["malformed_packet", "kernel"] {
        let dropped = || {
            Ok(gateway
                .metrics()
                .0
                .into_iter()
                .filter(|(series, _)| series.starts_with("nebula_gateway_dropped_total"))
                .collect())
        };
        until(reason, dropped, |series: &Vec<_>| {
            series.iter().any(|(name, count)| name.contains(reason) && *count > 0.0)
        });
    }
    player.plays_on_link(1);
}

#[test]
fn gateways_that_require_encryption_share_one_pinned_certificate() {
    let mesh = Mesh::start(row(1), 1, 0);
    let file = mesh.path("gateway.pem").display().to_string();
    let args = ["--require-encryption", "--certificate-file", &file];
    let (first, second) = (mesh.gateway("g1", &args), mesh.gateway("g2", &args));
    let presented = ServerIdentity::from_pem(&std::fs::read_to_string(&file).unwrap()).unwrap().fingerprint();
    let pinned =
        |pin| Config { encryption: Encryption::Require { pin }, ..config(&[first.address, second.address]) };

    assert_eq!(Player::refused(config(&[first.address])).code, RejectCode::ENCRYPTION_REQUIRED);
    let misled = Player::start(pinned("00".repeat(32).parse().ok()));
    assert_eq!(misled.ending(), Ending::Incompatible(DisconnectReason::PinMismatch { presented }));

    let player = Player::join(Config { protocol_version: 29, ..pinned(Some(presented)) });
    let pawn = player.plays_on_link(1);
    first.process.signal(Signal::TERM);
    assert_eq!(player.plays_on_link(2), pawn);
    assert_eq!(player.game().connection.stats().malformed, 0);
}
