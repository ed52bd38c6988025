//! A URL works here exactly when it works in psql.

use std::path::Path;
use std::process::Command;

use nebula_e2e::{Process, Run, eventually};

use super::Postgres;
use super::mesh::command;
use super::server::psql;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

fn make_certificates(dir: &Path) {
    let openssl = |line: String| Command::new("openssl").args(line.split(' ')).current_dir(dir).succeeds();
    let files = |name| format!("-keyout {name}.key -out {name}.crt");
    // The impostor has the CA's name, and another key.
    for (name, subject) in [("ca", "ca"), ("impostor", "ca"), ("self-signed", "localhost")] {
        openssl(format!("req -x509 {NEW_KEY} -subj /CN={subject} {}", files(name)));
    }
    let leaf = format!("req -x509 {NEW_KEY} -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE");
    openssl(format!("{leaf} -subj /CN=db -addext subjectAltName=DNS:localhost {}", files("modern")));
    openssl(format!("{leaf} -subj /CN=game {}", files("client")));
    // A common name, and no extension.
    openssl(format!("req -new {NEW_KEY} -subj /CN=localhost -keyout plain.key -out plain.csr"));
    openssl("x509 -req -in plain.csr -CA ca.crt -CAkey ca.key -out plain.crt".to_owned());
}

/// Why the control plane cannot use the URL, if it cannot.
fn refusal(url: &str, dir: &Path) -> Option<String> {
    // With one id for all, each takes over at once from the one before.
    let mut process = Process::spawn(command(url, 0).current_dir(dir));
    let led = eventually("an outcome", || match process.has_exited() {
        true => Ok(false),
        false => process.stderr().contains("leading, on").then_some(true).ok_or("it is starting"),
    });
    let in_psql = psql(url, "SELECT 1").current_dir(dir).attempt();
    assert_eq!(led, in_psql.is_ok(), "{url}\npsql: {in_psql:?}");
    (!led).then(|| process.stderr())
}

#[test]
fn every_ssl_mode_agrees_with_psql() {
    let dir = tempfile::tempdir().unwrap();
    make_certificates(dir.path());
    let mut postgres = Postgres::start();
    let restart_with = |postgres: &mut Postgres, name: &str, authentication: &str| {
        for (from, to) in [
            (format!("{name}.crt"), "server.crt"),
            (format!("{name}.key"), "server.key"),
            ("ca.crt".into(), "ca.crt"),
        ] {
            postgres.write(&format!("data/{to}"), &std::fs::read_to_string(dir.path().join(from)).unwrap());
        }
        postgres.write("data/postgresql.auto.conf", "ssl = on\nssl_ca_file = 'ca.crt'\n");
        postgres.write(
            "data/pg_hba.conf",
            &format!("local all all trust\nhostssl all all all {authentication}\n"),
        );
        postgres.stop();
        postgres.resume();
    };
    let base = postgres.url();
    let check = |host: &str, query: &str, expected: Option<&str>| {
        let refusal = refusal(&format!("{}?{query}", base.replace("127.0.0.1", host)), dir.path());
        match (&refusal, expected) {
            (Some(message), Some(cause)) => assert!(message.contains(cause), "{message}"),
            _ => assert_eq!(refusal.as_deref(), expected, "{host} {query}"),
        }
    };

    for (name, root) in [("modern", "ca"), ("plain", "ca"), ("self-signed", "self-signed")] {
        restart_with(&mut postgres, name, "scram-sha-256");
        let wrong_ca = Some("not issued by a CA in sslrootcert");
        check("localhost", "sslmode=disable", Some("no encryption"));
        check("localhost", "sslmode=prefer", None);
        check("localhost", "sslmode=require&channel_binding=require", None);
        check("localhost", "sslmode=require&sslrootcert=impostor.crt", wrong_ca);
        check("127.0.0.1", &format!("sslmode=verify-ca&sslrootcert={root}.crt"), None);
        check("localhost", &format!("sslmode=verify-full&sslrootcert={root}.crt"), None);
        check("127.0.0.1", &format!("sslmode=verify-full&sslrootcert={root}.crt"), Some("another host name"));
        check("localhost", "sslmode=verify-full&sslrootcert=impostor.crt", wrong_ca);
    }

    restart_with(&mut postgres, "modern", "cert");
    check("localhost", "sslmode=require", Some("client certificate"));
    check("localhost", "sslmode=require&sslcert=client.crt&sslkey=client.key", None);
    check("", &format!("host={}", postgres.path("").display()), None);
}
