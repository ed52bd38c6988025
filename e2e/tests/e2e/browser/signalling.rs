//! The gateway's HTTP routes, and a browser whose datagrams reach another gateway than its offer did.

use std::process::Command;

use nebula_e2e::dev::{Dev, row};
use nebula_e2e::{Process, Run, eventually, free_port, nebula_mesh, node};
use serde_json::{Value, json};

const OFFER: &str = "v=0\r\nm=application 9 UDP/DTLS/SCTP webrtc-datachannel\r\na=mid:data\r\na=ice-ufrag:abcd\r\n\
    a=ice-pwd:abcdefghijklmnopqrstuvwx\r\na=setup:actpass\r\na=fingerprint:sha-256 \
    00:01:02:03:04:05:06:07:08:09:0A:0B:0C:0D:0E:0F:10:11:12:13:14:15:16:17:18:19:1A:1B:1C:1D:1E:1F\r\n";

/// The whole reply, with its headers.
fn request(method: &str, url: &str, body: &str) -> String {
    let mut curl = Command::new("curl");
    curl.args(["-si", "-HExpect:", "-X", method, "--data-binary", "@-", url]);
    curl.attempt_with(body).unwrap_or_else(|output| output)
}

#[track_caller]
fn assert_has(reply: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(reply.contains(part), "no {part} in:\n{reply}"));
}

/// Starts a further gateway, and returns it with its HTTP address.
fn add_gateway(mesh: &Dev, id: &str, flag: &str) -> (Process, String) {
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(mesh.data_dir().join("dev.json")).unwrap()).unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let mut gateway =
        nebula_mesh(&["gateway", "--id", id, "--listen", &address, "--metrics-listen=127.0.0.1:0", flag]);
    gateway.env("NEBULA_URL", manifest["controlPlane"].as_str().unwrap());
    let process = Process::spawn(gateway.env("NEBULA_MESH_TOKEN", manifest["token"].as_str().unwrap()));
    let url = format!("http://{address}");
    eventually(id, || Command::new("curl").args(["-sf", &format!("{url}/healthz")]).attempt());
    (process, url)
}

#[test]
fn offers_get_their_statuses_and_any_gateway_carries_the_link() {
    let mesh = Dev::start(&row(1), json!({"replicas": 1, "warm": 0}), |_| {});
    let first = mesh.process("g1").udp.unwrap();
    let (_second, url) = add_gateway(&mesh, "g2", &format!("--webrtc-address={first}"));
    node("service.js").args([&url, &first.to_string()]).succeeds();

    let route = format!("{url}/nebula/rtc");
    let padded = |size: usize| format!("{OFFER}{}", "\n".repeat(size - OFFER.len()));
    let answer =
        ["content-type: application/sdp", "cache-control: no-store", "a=group:BUNDLE data", "a=ice-lite"];
    for (method, body, status, parts) in [
        ("POST", padded(65_536), "200", &answer[..]),
        ("POST", padded(65_537), "400", &["over 64 KiB"]),
        ("POST", String::new(), "400", &["no data-channel section"]),
        ("POST", OFFER.replace("actpass", "passive"), "400", &["a=setup:passive"]),
        ("OPTIONS", String::new(), "204", &["allow-methods: POST", "allow-headers: Content-Type"]),
        ("GET", String::new(), "405", &[]),
    ] {
        let reply = request(method, &route, &body);
        assert_has(&reply, &[&format!("HTTP/1.1 {status}"), "access-control-allow-origin: *"]);
        assert_has(&reply, parts);
    }

    let (_third, url) = add_gateway(&mesh, "g3", "--no-browsers");
    assert_has(
        &request("POST", &format!("{url}/nebula/rtc"), OFFER),
        &["HTTP/1.1 503", "does not take browsers"],
    );
    assert_has(&request("GET", &format!("{url}/nebula/world"), ""), &["HTTP/1.1 404"]);
}
