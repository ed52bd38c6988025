//! The control plane on real Postgres servers.

mod backup;
mod failover;
mod mesh;
mod server;
mod startup;
mod tls;

use self::mesh::{ControlPlane, Members};
use self::server::Postgres;
use nebula_e2e::{Process, Run, eventually, free_port, until};
use std::process::Command;

const LEASES: &str = "SELECT container_id, owner_node, epoch, state FROM leases ORDER BY 1";

/// Takes a new mesh through the commands that people use, checking the rows that they would look at.
fn exercise(postgres: &Postgres, url: &str) {
    let control_plane = ControlPlane::start(url, free_port());
    let _members = Members::join(&control_plane);
    assert_eq!(postgres.psql(LEASES), "hangar||0|orphaned\nplaza||0|orphaned");

    control_plane.command(&["move", "hangar", "w1"]).succeeds();
    control_plane.command(&["move", "plaza", "w1"]).succeeds();
    assert_eq!(
        control_plane.command(&["move", "plaza", "w2"]).succeeds(),
        "plaza is active on w2 at epoch 2"
    );
    assert_eq!(postgres.psql(LEASES), "hangar|w1|1|active\nplaza|w2|2|active");
    assert_eq!(control_plane.command(&["move", "plaza", "w9"]).fails(), "error: there is no worker \"w9\"");

    let started = postgres.psql("SELECT now()");
    let renewed =
        format!("SELECT count(*) FROM leases WHERE heartbeat_at > '{started}' AND expires_at > now()");
    until("heartbeats to be written", || Ok(postgres.psql(&renewed)), |count| count == "2");

    let stuck = control_plane.command(&["drain", "w1", "--timeout-seconds=0"]).fails();
    assert_eq!(stuck, "error: not done after 0 s: w1 still has 1 leases and 0 entities");
    control_plane.command(&["move", "hangar", "w2"]).succeeds();
    assert_eq!(control_plane.command(&["drain", "w1"]).succeeds(), "w1 is drained");
    assert_eq!(control_plane.metric("nebula_controlplane_store_errors_total"), 0.0);
}

#[test]
fn leases_are_rows_that_psql_shows() {
    let postgres = Postgres::start();
    exercise(&postgres, &postgres.url());
}

#[test]
fn a_pooler_in_transaction_mode_works() {
    let postgres = Postgres::start();
    let port = free_port();
    // Resetting after every transaction shows up anything that is left on a connection.
    let config = format!(
        "[databases]\ngame = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {}\npool_mode = transaction\n\
         server_reset_query_always = 1\nserver_round_robin = 1\nmin_pool_size = 3\n",
        postgres.port,
        postgres.write("users.txt", &format!("\"game\" \"{}\"\n", server::PASSWORD)).display(),
    );
    let _pooler = Process::spawn(
        server::unprivileged(Command::new("pgbouncer")).arg(postgres.write("pgbouncer.ini", &config)),
    );
    let url = server::url(port);
    eventually("the pooler", || server::psql(&url, "SELECT 1").attempt());
    exercise(&postgres, &url);
}

#[test]
fn what_a_back_end_does_is_kept_in_rows() {
    use nebula_e2e::dev::{Dev, row};

    let postgres = Postgres::start();
    let pool = serde_json::json!({"replicas": 2});
    let dev = Dev::start(&row(2), pool, |command| _ = command.env("NEBULA_DATABASE_URL", postgres.url()));
    crate::dev::backend::use_every_command(&dev);
    let commands = postgres.psql("SELECT id, state FROM commands ORDER BY sequence");
    assert_eq!(commands, "order-1|applied\nfull|rejected\norder-2|applied");
    assert_eq!(postgres.psql("SELECT name, value FROM live_settings"), "damage|12.5");
}
