//! Address families and a small MTU, each in a network namespace of the test's own.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, UdpSocket};
use std::process::Command;

use nebula_e2e::{Run, dev::row, eventually};

use super::mesh::{LOOPBACK, Mesh, Service};
use super::player::{Player, config};

const INSIDE: &str = "E2E_IN_NAMESPACE";
/// What the services listen on by default.
const ANY: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
const LOOPBACK_V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// Runs the calling test again in a new namespace that has only loopback, after the shell command `setup`.
fn in_namespace(setup: &str, test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    let script = format!("PATH=$PATH:/usr/sbin; ip link set lo up && {setup} && exec \"$@\"");
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "sh", "-c", &script, "sh"])
        .arg(std::env::current_exe().unwrap());
    let output =
        command.args(["--exact", std::thread::current().name().unwrap()]).env(INSIDE, "1").succeeds();
    assert!(output.contains("1 passed"), "{output}");
}

/// Two workers with a seam between them, and a player who sees all the NPCs of both.
fn play_on(host: IpAddr, npcs: u32) -> (Mesh, Service, Player) {
    let mesh = Mesh::start_on(host, ANY, row(2), 2, npcs);
    let gateway = mesh.gateway("g1", &[]);
    let player = Player::join(config(&[gateway.address]));
    let in_view = || player.game().connection.view().replicas().len();
    eventually("the whole crowd", || (in_view() == 2 * npcs as usize + 1).then_some(()).ok_or_else(in_view));
    mesh.wait_for("a handover", |status| status.totals.handovers > 0);
    (mesh, gateway, player)
}

#[test]
fn ipv6_only() {
    in_namespace("ip address del 127.0.0.1/8 dev lo", || {
        assert!(
            UdpSocket::bind((LOOPBACK, 0)).and_then(|socket| socket.send_to(&[], (LOOPBACK, 9))).is_err()
        );
        play_on(LOOPBACK_V6, 20);
    });
}

#[test]
fn ipv6_disabled() {
    in_namespace("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6", || {
        assert!(UdpSocket::bind((LOOPBACK_V6, 0)).is_err());
        play_on(LOOPBACK, 20);
    });
}

#[test]
fn dual_stack() {
    in_namespace("true", || {
        let (_mesh, gateway, _over_ipv4) = play_on(LOOPBACK, 20);
        Player::join(config(&[SocketAddr::new(LOOPBACK_V6, gateway.address.port())]));
    });
}

#[test]
fn an_mtu_of_1280_carries_a_crowd_and_a_move_without_ip_fragments() {
    in_namespace("ip link set lo mtu 1280", || {
        let (mesh, _gateway, player) = play_on(LOOPBACK, 300);
        let pawn = player.plays_on_link(1);
        let status = mesh.wait_for("the leases", |_| true);
        let [moved, other] = [0, 1].map(|index| &status.leases[index]);
        mesh.command(&["move", &moved.container, other.owner.as_ref().unwrap()]).succeeds();
        assert_eq!(player.plays_on_link(1), pawn);
        assert_eq!(player.game().connection.view().replicas().len(), 601);

        let counters = std::fs::read_to_string("/proc/net/snmp").unwrap();
        let mut ip = counters.lines().filter(|line| line.starts_with("Ip:")).map(str::split_whitespace);
        let mut counters = ip.next().unwrap().zip(ip.next().unwrap());
        assert_eq!(counters.find(|(name, _)| *name == "FragCreates").unwrap().1, "0");
    });
}
