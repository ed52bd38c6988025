//! Losing the control plane or its database.

use nebula_e2e::{Run, free_port};
use rustix::process::Signal;

use super::{ControlPlane, LEASES, Members, Postgres};

#[test]
fn an_outage_and_a_crash_cost_nobody_a_lease() {
    let mut postgres = Postgres::start();
    let control_plane = ControlPlane::start(&postgres.url(), free_port());
    let _members = Members::join(&control_plane);
    control_plane.move_to("hangar", "w1");
    let leases = postgres.psql(LEASES);

    // The leader gives up only after more than a lifetime.
    postgres.stop();
    control_plane.process.wait_for("no longer leading");
    let refusal = control_plane.command(&["status"]).fails();
    assert!(refusal.contains("there is no leader") && refusal.contains("Postgres at 127.0.0.1"), "{refusal}");
    postgres.resume();
    control_plane.until("the operator", |status| status.operator.is_some());
    control_plane.move_to("plaza", "w2");

    let port = control_plane.port;
    drop(control_plane);
    let control_plane = ControlPlane::start(&postgres.url(), port);
    control_plane.move_to("plaza", "w1");
    assert_eq!(postgres.psql(LEASES).lines().next(), leases.lines().next());
}

#[test]
fn a_frozen_leader_is_replaced_and_then_fenced() {
    let postgres = Postgres::start();
    let first = ControlPlane::start(&postgres.url(), free_port());
    let second = ControlPlane::start(&postgres.url(), free_port());
    let _members = Members::join(&second);
    let before = second.move_to("hangar", "w1");
    assert_eq!(second.metric("nebula_controlplane_leader"), 0.0);

    first.process.signal(Signal::STOP);
    second.process.wait_for("leading, on");
    assert!(second.move_to("hangar", "w2") > before);
    let leases = postgres.psql(LEASES);

    first.process.signal(Signal::CONT);
    first.process.wait_for("standing by");
    assert_eq!(postgres.psql("SELECT leader_id FROM leadership"), format!("cp-{}", second.port));
    assert_eq!(postgres.psql(LEASES), leases);
    first.until("the new leader's status", |status| status.leases[0].owner.as_deref() == Some("w2"));
}

#[test]
fn a_lagging_replica_is_promoted_and_no_move_is_lost_nor_epoch_issued_twice() {
    let primary = Postgres::start();
    let control_plane = ControlPlane::start(&primary.url(), free_port());
    let _members = Members::join(&control_plane);
    control_plane.move_to("hangar", "w1");
    let replica = primary.lagging_replica();

    let port = control_plane.port;
    drop(control_plane);
    let both = format!(",127.0.0.1:{}/game?target_session_attrs=read-write", replica.port);
    let control_plane =
        ControlPlane::start(&(primary.url().trim_end_matches("/game").to_owned() + &both), port);
    let lost = ["w2", "w1", "w2"].map(|worker| control_plane.move_to("hangar", worker));

    // The old primary stays up and keeps its connections, but takes no more writes.
    replica.admin("SELECT pg_promote()");
    primary.admin("ALTER SYSTEM SET default_transaction_read_only = on");
    primary.admin("SELECT pg_reload_conf()");
    control_plane.process.wait_for("went back");
    control_plane.process.wait_for("taken from the running mesh");
    control_plane.until("the lost moves", |status| status.leases[0].epoch == lost[2]);

    let epoch = control_plane.move_to("hangar", "w1");
    assert!(lost.iter().all(|lost| *lost < epoch), "{epoch} after {lost:?}");
    assert_eq!(replica.psql("SELECT epoch FROM leases WHERE container_id = 'hangar'"), epoch.to_string());
}
