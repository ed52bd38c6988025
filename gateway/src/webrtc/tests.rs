//! A WebRTC peer in the browser's role, against gateways on a pretend clock and network.

use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime};

use nebula_auth::Keyring;
use nebula_peers::MetricSet;
use nebula_transport::{Config, Delivery, DisconnectReason, Endpoint, Event, Inbox, PeerId};
use nebula_wire::Now;
use prometheus::Registry;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use str0m::change::{SdpAnswer, SdpPendingOffer};
use str0m::channel::{ChannelConfig, ChannelId};
use str0m::net::{Protocol, Receive};
use str0m::{Candidate, Input, Output, Rtc};

use super::session::CONNECT_TIMEOUT;
use super::{Browsers, MAX_SESSIONS, Offer, is_webrtc};

const STEP: Duration = Duration::from_millis(5);

fn address(host: u8) -> SocketAddr {
    ([192, 0, 2, host], 7000).into()
}

struct Gateway {
    address: SocketAddr,
    browsers: Browsers,
    endpoint: Endpoint,
    inbox: Inbox,
}

impl Gateway {
    fn new(now: Instant, host: u8, token: &str) -> Self {
        let (registry, token) = (Registry::new(), Keyring::parse(token).unwrap());
        let drops = MetricSet(&registry).drops("dropped");
        Self {
            address: address(host),
            browsers: Browsers::new(now, address(host), &token, &registry, &drops),
            endpoint: Endpoint::new(Config::gateway(), now, SystemTime::UNIX_EPOCH, 1),
            inbox: Inbox::default(),
        }
    }

    fn receive(&mut self, now: Instant, from: SocketAddr, datagram: &[u8]) {
        self.browsers.handle_datagram(now, from, datagram, &mut (&mut self.endpoint, &mut self.inbox));
    }

    fn peer(&self) -> Option<PeerId> {
        self.inbox
            .iter()
            .find_map(|it| if let Event::Connected { peer, .. } = it { Some(peer) } else { None })
    }

    fn messages(&self) -> Vec<(Delivery, &[u8])> {
        let message = |it| {
            if let Event::Message { delivery, payload, .. } = it { Some((delivery, payload)) } else { None }
        };
        self.inbox.iter().filter_map(message).collect()
    }

    fn ending(&self) -> Option<DisconnectReason> {
        self.inbox
            .iter()
            .find_map(|it| if let Event::Disconnected { reason, .. } = it { Some(reason) } else { None })
    }
}

/// The browser is host 9. It reaches only the load balancer, host 8, which stands for `gateways[balanced_to]`.
struct Network {
    now: Instant,
    gateways: [Gateway; 2],
    balanced_to: usize,
    browser: Rtc,
    channels: [ChannelId; 2],
    heard: Vec<(ChannelId, Vec<u8>)>,
    is_cut: bool,
    is_closed: bool,
}

fn offer(now: Instant) -> (Rtc, [ChannelId; 2], String, SdpPendingOffer) {
    let mut browser = Rtc::new(now);
    browser.add_local_candidate(Candidate::host(address(9), Protocol::Udp).unwrap());
    let mut changes = browser.sdp_api();
    let channels = [0, 1].map(|id| {
        changes.add_channel_with_config(ChannelConfig { negotiated: Some(id), ..Default::default() })
    });
    let (offer, pending) = changes.apply().unwrap();
    (browser, channels, offer.to_sdp_string(), pending)
}

impl Network {
    /// The first gateway answers the offer, after `edit`.
    fn new(balanced_to: usize, second_token: &str, edit: impl Fn(String) -> String) -> Self {
        let now = Now::real().mono;
        let mut gateways = [Gateway::new(now, 1, "token"), Gateway::new(now, 2, second_token)];
        let (mut browser, channels, text, pending) = offer(now);
        let answer =
            gateways[0].browsers.answer(now, &Offer::parse(&text).unwrap(), &[address(1), address(8)]);
        let answer = SdpAnswer::from_sdp_string(&edit(answer.unwrap())).unwrap();
        browser.sdp_api().accept_answer(pending, answer).unwrap();
        Self {
            now,
            gateways,
            balanced_to,
            browser,
            channels,
            heard: Vec::new(),
            is_cut: false,
            is_closed: false,
        }
    }

    fn connected(balanced_to: usize) -> (Self, PeerId) {
        let mut network = Self::new(balanced_to, "newer\ntoken", |answer| answer);
        network.gateways[0].browsers.set_mesh_token(&Keyring::parse("token\nnewer").unwrap());
        network.run(Duration::from_secs(2));
        let peer = network.gateways[0].peer().expect("the browser connects");
        (network, peer)
    }

    fn write(&mut self, channel: usize, bytes: &[u8]) {
        assert!(self.browser.channel(self.channels[channel]).unwrap().write(true, bytes).unwrap());
    }

    fn run(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += STEP;
            self.browser.handle_input(Input::Timeout(self.now)).unwrap();
            self.drain_browser();
            for from in 0..2 {
                let Gateway { browsers, endpoint, inbox, address: source } = &mut self.gateways[from];
                browsers.poll(self.now, &mut (endpoint, inbox));
                let (outbox, source) = (std::mem::take(&mut browsers.outbox), *source);
                for (to, datagram) in outbox.iter() {
                    assert!(datagram.len() <= 1180 + 31, "{} bytes", datagram.len());
                    if let Some(gateway) = self.gateways.iter_mut().find(|gateway| gateway.address == to) {
                        assert!(is_webrtc(datagram));
                        gateway.receive(self.now, source, datagram);
                    } else if !self.is_cut {
                        assert_eq!((to, from), (address(9), self.balanced_to));
                        let received = Receive::new(Protocol::Udp, address(8), to, datagram).unwrap();
                        self.browser.handle_input(Input::Receive(self.now, received)).unwrap();
                        self.drain_browser();
                    }
                }
            }
        }
    }

    fn drain_browser(&mut self) {
        loop {
            match self.browser.poll_output().unwrap() {
                Output::Timeout(_) => return,
                Output::Transmit(sent) if sent.destination == address(8) && !self.is_cut => {
                    assert!(is_webrtc(&sent.contents));
                    self.gateways[self.balanced_to].receive(self.now, address(9), &sent.contents);
                }
                Output::Event(str0m::Event::ChannelData(data)) => self.heard.push((data.id, data.data)),
                Output::Event(str0m::Event::Closed) => self.is_closed = true,
                _ => {}
            }
        }
    }
}

#[test]
fn both_classes_pass_whichever_gateway_the_datagrams_reach() {
    for balanced_to in [0, 1] {
        let (mut network, peer) = Network::connected(balanced_to);
        let endpoint = &mut network.gateways[0].endpoint;
        assert!(endpoint.is_encrypted(peer) && endpoint.rtt(peer).is_some());
        assert_eq!(endpoint.addr(peer), Some(address(9)));
        let large = vec![7; 50_000];
        endpoint.send(peer, Delivery::Reliable, &large).unwrap();
        endpoint.send(peer, Delivery::Sequenced, b"a").unwrap();
        endpoint.send(peer, Delivery::Sequenced, b"b").unwrap();
        assert_eq!(endpoint.unacked_bytes(peer), large.len());
        network.write(0, b"hello");
        network.run(Duration::from_secs(1));

        let [reliable, sequenced] = network.channels;
        network.heard.sort_by_key(|(_, bytes)| bytes.len());
        assert!(
            network.heard
                == [(sequenced, b"\0\0a".into()), (sequenced, b"\x01\0b".into()), (reliable, large)]
        );
        assert_eq!(network.gateways[0].endpoint.unacked_bytes(peer), 0);
        assert_eq!(network.gateways[0].messages(), [(Delivery::Reliable, &b"hello"[..])]);
        assert!(network.gateways[1].inbox.is_empty());
    }
}

#[test]
fn a_sequenced_message_is_taken_only_if_it_is_the_newest() {
    let (mut network, _) = Network::connected(0);
    for (number, name) in
        [(65_534, b'a'), (65_534, b'x'), (1, b'b'), (65_535, b'x'), (32_769, b'x'), (32_768, b'c')]
    {
        let [low, high] = u16::to_le_bytes(number);
        network.write(1, &[low, high, name]);
    }
    network.write(1, &[0]);
    network.run(Duration::from_millis(100));
    let taken: Vec<u8> = network.gateways[0].messages().iter().map(|(_, payload)| payload[0]).collect();
    assert_eq!(taken, b"abc");
}

#[test]
fn nobody_connects_without_the_password_or_through_another_mesh() {
    let wrong_password = Network::new(0, "token", |answer| answer.replace("a=ice-pwd:", "a=ice-pwd:x"));
    for mut network in [wrong_password, Network::new(1, "another mesh", |answer| answer)] {
        network.run(Duration::from_secs(2));
        let browsers = &network.gateways[network.balanced_to].browsers;
        assert!(browsers.drops.unknown.get() > 0);
        assert!(network.gateways.iter().all(|it| it.inbox.is_empty() && it.browsers.by_path.is_empty()));
    }
}

#[test]
fn a_closed_link_gets_its_last_message_and_is_told() {
    let (mut network, peer) = Network::connected(1);
    network.gateways[0].endpoint.send(peer, Delivery::Reliable, b"bye").unwrap();
    network.gateways[0].endpoint.disconnect(network.now, peer);
    network.run(Duration::from_millis(100));
    assert_eq!(network.heard, [(network.channels[0], b"bye".into())]);
    assert!(network.is_closed && network.gateways[0].browsers.sessions.is_empty());
}

#[test]
fn an_idle_link_lasts_and_a_silent_one_leaves_nothing_behind() {
    let (mut network, _) = Network::connected(1);
    network.run(Duration::from_secs(16));
    assert_eq!(network.gateways[0].ending(), None);
    network.is_cut = true;
    network.run(Duration::from_secs(9));
    assert_eq!(network.gateways[0].ending(), Some(DisconnectReason::Timeout));
    network.run(Duration::from_secs(9));
    let [owner, relay] = network.gateways.each_ref().map(|gateway| &gateway.browsers);
    assert!(owner.by_path.is_empty() && owner.by_peer.is_empty() && owner.by_ufrag.is_empty());
    assert_eq!(relay.flow_count.get(), 0);
}

#[test]
fn a_browser_that_does_not_read_loses_movement_and_then_its_link() {
    let (mut network, peer) = Network::connected(0);
    network.is_cut = true;
    for (delivery, count, ending) in
        [(Delivery::Sequenced, 100, None), (Delivery::Reliable, 4200, Some(DisconnectReason::Backlog))]
    {
        (0..count).for_each(|_| network.gateways[0].endpoint.send(peer, delivery, &[0; 1000]).unwrap());
        network.run(STEP);
        assert!(network.gateways[0].browsers.drops.backlog.get() > 0);
        assert_eq!(network.gateways[0].ending(), ending);
    }
}

#[test]
fn a_message_over_the_limit_ends_the_link() {
    let (mut network, _) = Network::connected(0);
    let limit = Config::gateway().max_message;
    for (size, is_ended) in [(limit, false), (limit + 1, true)] {
        network.write(0, &vec![0; size]);
        network.run(Duration::from_secs(1));
        assert_eq!(
            (network.gateways[0].messages().len(), network.gateways[0].ending().is_some()),
            (1, is_ended)
        );
    }
}

#[test]
fn half_open_peers_are_bounded_and_expire() {
    let start = Now::real().mono;
    let (mut gateway, offer) = (Gateway::new(start, 1, "token"), Offer::parse(&offer(start).2).unwrap());
    let mut answers = |now| {
        gateway.browsers.poll(now, &mut (&mut gateway.endpoint, &mut gateway.inbox));
        (0..=MAX_SESSIONS).filter_map(|_| gateway.browsers.answer(now, &offer, &[address(1)])).count()
    };
    assert_eq!(answers(start), MAX_SESSIONS);
    assert_eq!(answers(start + CONNECT_TIMEOUT - STEP), 0);
    assert_eq!(answers(start + CONNECT_TIMEOUT), MAX_SESSIONS);
    assert_eq!(gateway.browsers.drops.half_open.get(), MAX_SESSIONS as u64);
    assert!(gateway.inbox.is_empty() && gateway.browsers.outbox.is_empty());
}

#[test]
fn an_offer_that_lacks_a_part_is_refused_by_its_name() {
    let good = offer(Now::real().mono).2;
    assert!(Offer::parse(&format!("\u{feff}{}", good.replace("\r\n", "\n"))).is_ok());
    for (part, spoiled, reason) in [
        ("webrtc-datachannel", "video", "data-channel section"),
        ("a=ice-ufrag", "a=x", "ICE credentials"),
        ("a=ice-pwd:", "a=ice-pwd:a b", "ICE credentials"),
        ("sha-256", "sha-1", "sha-256 fingerprint"),
        ("sha-256 ", "sha-256 00:", "sha-256 fingerprint"),
        ("actpass", "passive", "a=setup:passive"),
        ("m=application", "m=audio 9 RTP/AVP 0\r\nm=application", "no section but"),
    ] {
        assert!(Offer::parse(&good.replace(part, spoiled)).unwrap_err().contains(reason), "{part}");
    }
}

#[test]
fn damaged_offers_and_datagrams_harm_nobody() {
    let (mut random, (mut network, _)) = (StdRng::seed_from_u64(8), Network::connected(0));
    let good = offer(network.now).2.into_bytes();
    for _ in 0..2000 {
        let mut bytes = good[..random.random_range(1..=good.len())].to_vec();
        (0..4).for_each(|_| {
            *bytes.get_mut(random.random_range(..good.len())).unwrap_or(&mut 0) = random.random()
        });
        if let Ok(offer) = Offer::parse(&String::from_utf8_lossy(&bytes)) {
            let answer = offer.answer(&offer.credentials, &offer.fingerprint, &[address(1)]);
            assert_eq!(answer.lines().count(), 17, "{answer}");
        }
        bytes.truncate(random.random_range(1..100));
        bytes[0] = [0, 20, 21, 22, 23, 30, 31][random.random_range(0..7)];
        network.gateways[0].receive(network.now, address(random.random_range(9..11)), &bytes);
    }
    network.write(0, b"still here");
    network.run(Duration::from_millis(100));
    assert_eq!(network.gateways[0].messages(), [(Delivery::Reliable, &b"still here"[..])]);
}
