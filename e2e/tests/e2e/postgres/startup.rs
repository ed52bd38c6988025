//! What the control plane makes of its flags and of the database that it finds.

use std::net::TcpListener;

use nebula_e2e::{Process, Run, free_port, repository};
use rustix::process::Signal;

use super::mesh::{command, http_get};
use super::server::{PASSWORD, url};
use super::{ControlPlane, Postgres};

#[test]
fn a_mistake_gets_one_message_that_names_it_without_the_password() {
    let postgres = Postgres::start();
    let good = postgres.url();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let cases = [
        (good.replace(PASSWORD, "Hunter2-wrong"), 0, "password authentication failed"),
        (format!("{good}s"), 0, "database \"games\" does not exist"),
        (url(free_port()), 0, "Connection refused"),
        (good.replace("postgres:", "mysql:"), 0, "must be postgres://"),
        (good.replace("Hunter2", "a@Hunter2"), 0, "%40"),
        (format!("{good}?sslmode=require"), 0, "server does not support TLS"),
        (
            format!("{good}?sslmode=verify-full&sslrootcert=/no/ca.pem"),
            0,
            "cannot read sslrootcert /no/ca.pem",
        ),
        (good.clone(), taken.local_addr().unwrap().port(), "Address already in use"),
    ];
    for (url, port, cause) in cases {
        let message = command(&url, port).fails();
        assert!(
            message.contains(cause) && message.lines().count() == 1 && !message.contains("Hunter2"),
            "{message}"
        );
    }
    assert!(command(&good, 0).env_remove("NEBULA_MESH_TOKEN").fails().contains("NEBULA_MESH_TOKEN"));
    assert!(!command(&good, 0).arg("--help").succeeds().contains("Hunter2"));
}

#[test]
fn the_first_schema_loads_and_a_newer_one_is_refused() {
    let postgres = Postgres::start();
    postgres.psql("CREATE TABLE schema_migrations (version integer PRIMARY KEY); INSERT INTO schema_migrations VALUES (1)");
    for file in ["migrations/postgres/0001_ledger.sql", "src/store/tests/version_1.sql"] {
        postgres.psql(&std::fs::read_to_string(repository().join("controlplane").join(file)).unwrap());
    }
    // The stored worker's probe port is nobody's here.
    postgres.psql("UPDATE workers SET probe = NULL");
    let mut control_plane = ControlPlane::start(&postgres.url(), free_port());
    control_plane.until("the stored lease", |status| status.leases.iter().any(|lease| lease.epoch == 3));
    control_plane.until("the stored members to expire", |status| {
        status.workers.is_empty() && status.gateways.is_empty()
    });
    let session = "SELECT client_id, generation, gateway, released_at IS NOT NULL FROM sessions";
    assert_eq!(postgres.psql(session), "18446744073709551615|2||t");
    control_plane.process.signal(Signal::TERM);
    assert!(control_plane.process.wait().success());

    postgres.psql("INSERT INTO schema_migrations VALUES (999)");
    let message = command(&postgres.url(), 0).arg("--database-wait-seconds=600").fails();
    assert!(message.contains("its schema is at version 999"), "{message}");
}

#[test]
fn it_can_wait_for_its_database_and_only_health_and_the_dashboards_files_are_open() {
    let mut postgres = Postgres::start();
    postgres.stop();
    let port = free_port();
    let process = Process::spawn(command(&postgres.url(), port).arg("--database-wait-seconds=600"));
    process.wait_for("Connection refused");
    let code = |path| http_get(port, path)[9..12].to_owned();
    assert_eq!(["/healthz", "/readyz"].map(code), ["200", "503"]);

    postgres.resume();
    nebula_e2e::until("readiness", || Ok(code("/readyz")), |code| code == "200");
    assert_eq!(["/v1/status", "/v1/stream", "/v1/move", "/v1/drain", "/v1/map"].map(code), ["401"; 5]);
    assert_eq!(code("/"), "200");
}
