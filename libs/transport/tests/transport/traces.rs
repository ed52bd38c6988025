//! Plays each end of every recording of the C# library.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use nebula_transport::{Config, Delivery, DisconnectReason, Encryption};
use serde_json::Value;

use crate::network::{Node, ms, origin, packets, pong_for};

const ACK: u8 = 2;

fn bytes(line: &Value) -> Vec<u8> {
    hex::decode(line["hex"].as_str().unwrap()).unwrap()
}

fn delivery(line: &Value) -> Delivery {
    if line["method"] == "reliable_ordered" { Delivery::Reliable } else { Delivery::Sequenced }
}

struct Replay<'a> {
    lines: &'a [Value],
    side: &'static str,
    node: Node,
    now: Instant,
    remote: SocketAddr,
    /// Every packet sent so far.
    sent: Vec<Vec<u8>>,
    events: Vec<&'static str>,
    messages: Vec<(Delivery, Vec<u8>)>,
}

impl<'a> Replay<'a> {
    fn new(lines: &'a [Value], side: &'static str, now: Instant) -> Self {
        let mut config = if side == "client" { Config::client() } else { Config::gateway() };
        // Payloads are random, and one could look like a ClientHello.
        config.encryption = Encryption::Off;
        if lines.iter().any(|line| line["op"] == "reject") {
            config.max_peers = 0;
        }
        let remote = SocketAddr::from(([127, 0, 0, 1], 7000));
        let node = Node::new(remote, config, now, SystemTime::UNIX_EPOCH, 1);
        Self { lines, side, node, now, remote, sent: vec![], events: vec![], messages: vec![] }
    }

    fn flush(&mut self) {
        for (_, datagram) in self.node.poll(self.now) {
            for packet in packets(&datagram) {
                // Ping numbers are the sender's choice, so the recorded pongs cannot answer ours.
                if let Some(pong) = pong_for(packet) {
                    self.node.receive(self.now, self.remote, &pong);
                }
                self.sent.push(packet.to_vec());
            }
        }
    }

    fn note_events(&mut self, connections_before: usize) {
        self.events.extend(self.node.disconnected.drain(..).map(|reason| match reason {
            DisconnectReason::RemoteClose => "remote_connection_close",
            DisconnectReason::Refused => "connection_rejected",
            DisconnectReason::InvalidProtocol => "invalid_protocol",
            DisconnectReason::Reconnected => "reconnect",
            DisconnectReason::PeerNotFound => "peer_not_found",
            other => panic!("no trace shows {other:?}"),
        }));
        self.events.extend(self.node.connected.iter().skip(connections_before).map(|_| "connected"));
        self.events.extend(self.node.messages.iter().map(|_| "message"));
        self.messages.append(&mut self.node.messages);
    }

    fn act(&mut self, index: usize) {
        let line = &self.lines[index];
        match line["op"].as_str().unwrap() {
            "connect" => {
                let request =
                    bytes(self.lines[index..].iter().find(|line| line["kind"] == "datagram").unwrap());
                let ticks = u64::from_le_bytes(request[5..13].try_into().unwrap()) - 621_355_968_000_000_000;
                let wall = SystemTime::UNIX_EPOCH + Duration::from_nanos(ticks * 100);
                self.remote.set_port(u16::from_be_bytes([request[20], request[21]]));
                self.node = Node::new(self.remote, Config::client(), self.now, wall, 1);
                self.node.endpoint.connect(self.now, self.remote);
            }
            // We never send on the unreliable channel, and sending it sequenced would shift the numbers.
            "send" if line["method"] == "unreliable" => {}
            "send" => self.node.send(delivery(line), &bytes(line)),
            "disconnect" => {
                self.node.endpoint.disconnect(self.now, self.node.peer());
                self.events.push("disconnect_peer_called");
            }
            "restart" | "reject" => {}
            other => panic!("unknown action {other}"),
        }
    }

    /// By now we must have sent each packet that the C# library did, where the protocol leaves no choice.
    fn compare(&mut self, datagram: &[u8]) {
        self.flush();
        for recorded in packets(datagram) {
            let has_sent =
                |size: usize| self.sent.iter().any(|ours| ours.get(..size) == Some(&recorded[..size]));
            let matches = match recorded[0] & 0x1f {
                ACK => {
                    self.sent.iter().rfind(|ours| ours[0] & 0x1f == ACK).is_some_and(|ours| ours == recorded)
                }
                // Unreliable packets, pings and probes.
                0 | 3 | 9 => true,
                // A pong, but for its clock; a request, but for a wrong key; a Disconnect, but for its data.
                4 => has_sent(3),
                5 if !recorded.ends_with(b"nebula-v1") => has_sent(34),
                7 => has_sent(9),
                _ => self.sent.iter().any(|ours| ours == recorded),
            };
            assert!(matches, "the {} did not send {}", self.side, hex::encode(recorded));
        }
    }

    fn run(mut self) {
        let started = self.now;
        let outgoing = if self.side == "client" { "c2s" } else { "s2c" };
        let mut expected_events = vec![];
        for (index, line) in self.lines.iter().enumerate() {
            self.now = line["t_ms"].as_u64().map_or(self.now, |millis| started + ms(millis));
            let connections = self.node.connected.len();
            match (line["kind"].as_str().unwrap(), line["fate"].as_str()) {
                ("action", _) if line["side"] == self.side => self.act(index),
                ("action", _) if line["op"] == "new_source_port" && self.side == "server" => {
                    self.remote.set_port(1)
                }
                ("datagram", Some("pass" | "drop" | "hold")) if line["dir"] == outgoing => {
                    self.compare(&bytes(line))
                }
                ("datagram", Some("pass" | "release" | "duplicate" | "altered"))
                    if line["dir"] != outgoing =>
                {
                    self.node.receive(self.now, self.remote, &bytes(line));
                    self.flush();
                }
                ("event", _) if line["side"] == self.side && line["event"] != "connection_request" => {
                    expected_events.push(line["reason"].as_str().or(line["event"].as_str()).unwrap());
                }
                _ => {}
            }
            self.note_events(connections);
        }

        assert_eq!(self.events, expected_events, "{}", self.side);
        let summary = self.lines.last().unwrap();
        let delivered = summary["delivered"][self.side].as_array().unwrap();
        assert_eq!(
            self.messages,
            delivered.iter().map(|line| (delivery(line), bytes(line))).collect::<Vec<_>>()
        );
        if let Some(&peer) = self.node.connected.last().filter(|peer| self.node.endpoint.is_proven(**peer)) {
            assert_eq!(summary["mtu"][self.side], self.node.endpoint.mtu(peer));
            assert_eq!(
                self.node.endpoint.unacked_bytes(peer),
                0,
                "the recorded acknowledgements cover all we sent"
            );
        }
    }
}

macro_rules! traces {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            let text = include_str!(concat!("../traces/", stringify!($name), ".jsonl"));
            let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            Replay::new(&lines, "client", origin()).run();
            Replay::new(&lines, "server", origin()).run();
        })*
    };
}

traces! {
    connect_accept disconnect_with_data fragmented_5k loss_resend merged mtu_probe peer_not_found ping_pong
    reconnect reject_with_data reject_wrong_key reliable_ordered reliable_window sequenced sequenced_overtake
    wrong_protocol_id
}
