//! The envelope, between real endpoints.

use nebula_transport::Delivery::{Reliable, Sequenced};
use nebula_transport::{
    Config, DisconnectReason, Encryption, Fingerprint, IdentityError, Rate, ServerIdentity,
};

use crate::network::{IDENTITY, Network, ms};

fn client(pin: Option<Fingerprint>) -> Config {
    Config { encryption: Encryption::Require { pin }, ..Config::client() }
}

#[test]
fn a_pinned_link_hides_its_messages_and_drops_plaintext() {
    let mut net = Network::pair(1, Config::gateway(), client(Some(IDENTITY.fingerprint())));
    for node in &mut net.nodes {
        assert!(node.endpoint.is_encrypted(node.peer()));
        node.send(Reliable, b"a secret");
        node.send(Sequenced, b"a secret");
    }
    net.run(20);
    net.forge(b"\x00forged");
    assert!(
        net.nodes
            .iter()
            .all(|node| node.messages == [Reliable, Sequenced].map(|d| (d, b"a secret".to_vec())))
    );
    assert!(net.log.iter().all(|sent| !sent.bytes.windows(6).any(|window| window == b"secret")));
    assert_eq!(net.nodes[0].drops("bad_envelope"), 1);
}

#[test]
fn another_certificate_is_refused_and_named() {
    let mut net = Network::new(2);
    net.add(Config::gateway());
    net.add_dialler(client(Some("ab".repeat(32).parse().unwrap())));
    net.run(100);
    assert_eq!(net.nodes[1].connected, []);
    assert_eq!(
        net.nodes[1].disconnected,
        [DisconnectReason::PinMismatch { presented: IDENTITY.fingerprint() }]
    );
    assert_eq!(net.nodes[0].disconnected, [DisconnectReason::RemoteClose]);
}

#[test]
fn a_client_never_falls_back_to_plaintext() {
    let mut net = Network::new(3);
    net.add(Config { encryption: Encryption::Off, ..Config::gateway() });
    net.add_dialler(client(None));
    net.run(100);
    net.nodes[0].send(Reliable, b"in the clear");
    assert!(
        net.run_until(|net| net.nodes[1].disconnected == [DisconnectReason::HandshakeTimeout]) <= ms(5000)
    );
    assert!(net.nodes[1].connected.is_empty() && net.nodes[1].messages.is_empty());
}

#[test]
fn a_bad_hello_or_finished_frame_ends_the_link() {
    let hello = |version: u8| [&[0xe0, version][..], &[9; 64]].concat();
    for frames in [vec![hello(1)], vec![hello(2)[..65].to_vec()], vec![hello(2), vec![0xe2; 33]]] {
        let mut net = Network::pair(4, Config::gateway(), Config::client());
        for frame in frames {
            assert_eq!(net.nodes[0].disconnected, []);
            net.nodes[1].send(Reliable, &frame);
            net.run(20);
        }
        assert_eq!(net.nodes[0].disconnected, [DisconnectReason::HandshakeFailed]);
    }
}

#[test]
fn handshakes_are_limited_in_rate_and_in_number_out() {
    let mut net = Network::new(5);
    net.runs_handshakes = false;
    net.add(Config { handshakes: Rate::new(1, 10), max_handshake_jobs: 4, ..Config::gateway() });
    (0..15).for_each(|_| _ = net.add_dialler(client(None)));
    net.run(50);
    assert_eq!(net.nodes[0].drops("handshake_rate"), 5);
    let jobs: Vec<_> = std::iter::from_fn(|| net.nodes[0].endpoint.poll_handshake()).collect();
    assert_eq!(jobs.len(), 4);
    drop(jobs);
    net.runs_handshakes = true;
    net.run(50);
    assert_eq!(net.nodes[1..].iter().filter(|node| !node.connected.is_empty()).count(), 6);
}

#[test]
fn an_identity_survives_being_saved_as_people_save_files() {
    let pem = IDENTITY.to_pem();
    let (certificate, key) = pem.split_at(pem.find("-----BEGIN PRIVATE").unwrap());
    for text in
        [pem.clone(), format!("\u{feff}{}", pem.replace('\n', "\r\n")), format!("# key\n{key}{certificate}")]
    {
        assert_eq!(ServerIdentity::from_pem(&text).unwrap().fingerprint(), IDENTITY.fingerprint());
    }
    assert!(matches!(ServerIdentity::from_pem(certificate), Err(IdentityError::NoKey)));
    assert!(matches!(ServerIdentity::from_pem(key), Err(IdentityError::NoCertificate)));
    let mismatched = format!("{certificate}{}", ServerIdentity::generate().to_pem());
    assert!(matches!(ServerIdentity::from_pem(&mismatched), Err(IdentityError::Mismatch)));
}

#[test]
fn a_fingerprint_ignores_case_and_separators() {
    let expected: Fingerprint = "0f".repeat(32).parse().unwrap();
    assert_eq!(["0F"; 32].join(":").parse::<Fingerprint>().unwrap(), expected);
    assert!("0f".repeat(31).parse::<Fingerprint>().unwrap_err().to_string().ends_with("has 62"));
}
