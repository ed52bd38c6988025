//! Two releases in one cluster. The second has the user's own Secrets, and uses the first one's Postgres as
//! an external server, over TLS.

use std::process::Command;

use nebula_e2e::{Release, Run, chart, eventually, kubectl, until};
use serde_json::{Value, json};

fn one_of_everything() -> Value {
    json!({
        "controlplane": {"replicas": 1},
        "gateway": {"replicas": 1},
        "operator": {"replicas": 1},
        "pools": {"default": {"replicas": 1, "warm": 0}},
    })
}

fn secret(release: &Release, name: &str, data: Value) {
    release.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
            .to_string(),
    );
}

/// A certificate for `host` that is its own root, and its key.
fn certificate(host: &str) -> (String, String) {
    let line =
        format!("req -x509 -newkey rsa:2048 -nodes -keyout - -subj /CN=db -addext subjectAltName=DNS:{host}");
    let pem = Command::new("openssl").args(line.split(' ')).succeeds();
    let (key, certificate) = pem.split_at(pem.find("-----BEGIN CERTIFICATE").unwrap());
    (format!("{certificate}\n"), key.to_owned())
}

/// Asks once, so a disruption budget that blocks is a failure.
fn evict(release: &Release, pod: &str) {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", release.namespace);
    kubectl(&["create", "--raw", &path, "-f", "-"]).attempt_with(&eviction.to_string()).unwrap();
}

#[test]
fn a_second_release_on_external_postgres_survives_evictions_and_leaves_its_data_behind() {
    let (host, guest) = (Release::prepare("host"), Release::prepare("guest"));
    let server = format!("mesh-postgres.{}.svc", host.namespace);
    let (certificate, key) = certificate(&server);
    secret(&host, "tls", json!({"tls.crt": certificate, "tls.key": key}));
    let mut values = one_of_everything();
    values["postgres"] = json!({
        "extraVolumes": [{"name": "tls", "secret": {"secretName": "tls", "defaultMode": 0o440}}],
        "extraVolumeMounts": [{"name": "tls", "mountPath": "/tls"}],
    });
    host.deploy("install", &chart(), &values);
    let hosts_leases = host.settled().leases;
    for sql in [
        "CREATE USER guest PASSWORD 'Hunter2'",
        "CREATE DATABASE guest OWNER guest",
        "ALTER SYSTEM SET ssl_cert_file = '/tls/tls.crt'",
        "ALTER SYSTEM SET ssl_key_file = '/tls/tls.key'",
        "ALTER SYSTEM SET ssl = on",
        "SELECT pg_reload_conf()",
    ] {
        host.psql(sql);
    }

    let url = format!("postgres://guest:Hunter2@{server}/guest?sslmode=verify-full");
    secret(
        &guest,
        "own",
        json!({"url": url, "ca.crt": certificate, "token": "a mesh token", "key": "a signing key"}),
    );
    let own = json!({"existingSecret": "own"});
    let mut values = one_of_everything();
    values["externalPostgres"] = json!({"existingSecret": "own", "ca": own});
    values["secrets"] = json!({"meshToken": own, "signingKey": own});
    values["networkPolicy"] = json!({"enabled": true});
    guest.deploy("install", &chart(), &values);
    guest.settled();
    assert_eq!(guest.pods("postgres"), [""; 0]);
    assert_eq!(
        host.psql(
            "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = 'guest'"
        ),
        "t"
    );

    let bots = guest.bots(5, None);
    for component in ["worker", "gateway", "operator", "controlplane"] {
        let [pod] = &guest.pods(component)[..] else { panic!("there is one {component}") };
        evict(&guest, pod);
        until("its replacement", || Ok(guest.pods(component)), |pods| pods.len() == 1 && pods[0] != *pod);
        guest
            .kubectl(&["wait", "--for=condition=Ready", "--timeout=2m", "pod", &guest.pods(component)[0]])
            .succeeds();
        guest.settled();
    }
    bots.finish_unharmed();
    assert_eq!(host.settled().leases, hosts_leases);

    // With neither an operator nor a database to tidy up, nothing may hold the namespace.
    host.psql("ALTER USER guest NOLOGIN");
    host.psql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'guest'");
    guest.kubectl(&["delete", "deployment", "mesh-operator", "--cascade=foreground"]).succeeds();
    kubectl(&["delete", "namespace", &guest.namespace, "--timeout=2m"]).succeeds();
    let count = [
        "exec",
        "mesh-postgres-0",
        "--",
        "psql",
        "-XAt",
        "-Unebula",
        "guest",
        "-c",
        "SELECT count(*) FROM leases",
    ];
    assert_eq!(eventually("the guest's rows", || host.kubectl(&count).attempt()), "4");
    evict(&host, "mesh-postgres-0");
}
