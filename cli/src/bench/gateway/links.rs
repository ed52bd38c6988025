//! The two transports, as little as a player needs of each.

use std::net::{SocketAddr, UdpSocket};

use anyhow::{Context, Result, bail};
use nebula_transport::{Config, Delivery, Encryption, Endpoint, Event, Inbox, Outbox, PeerId};
use nebula_wire::Now;
use str0m::change::SdpAnswer;
use str0m::channel::{ChannelConfig, ChannelId, Reliability};
use str0m::net::{Protocol, Receive};
use str0m::{Candidate, Input, Output, Rtc};

use crate::bench::live::LiveMesh;

pub trait Link {
    fn is_open(&self) -> bool;
    fn receive(&mut self, now: Now, datagram: &[u8]) -> Result<()>;
    fn send(&mut self, delivery: Delivery, message: &[u8]) -> Result<()>;
    /// Runs the timers, sends what is queued, and hands over the messages that have come.
    fn poll(&mut self, now: Now, socket: &UdpSocket, messages: &mut dyn FnMut(&[u8])) -> Result<()>;
}

pub struct Udp {
    endpoint: Endpoint,
    gateway: (SocketAddr, PeerId),
    inbox: Inbox,
    outbox: Outbox,
    is_open: bool,
}

impl Udp {
    pub fn dial(gateway: SocketAddr) -> Self {
        let (now, config) =
            (Now::real(), Config { encryption: Encryption::Require { pin: None }, ..Config::client() });
        let mut endpoint = Endpoint::new(config, now.mono, now.wall, rand::random());
        let gateway = (gateway, endpoint.connect(now.mono, gateway));
        Self { endpoint, gateway, inbox: Inbox::default(), outbox: Outbox::default(), is_open: false }
    }
}

impl Link for Udp {
    fn is_open(&self) -> bool {
        self.is_open
    }

    fn receive(&mut self, now: Now, datagram: &[u8]) -> Result<()> {
        self.endpoint.handle_datagram(now.mono, self.gateway.0, datagram, &mut self.inbox);
        Ok(())
    }

    fn send(&mut self, delivery: Delivery, message: &[u8]) -> Result<()> {
        Ok(self.endpoint.send(self.gateway.1, delivery, message)?)
    }

    fn poll(&mut self, now: Now, socket: &UdpSocket, messages: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.endpoint.poll(now.mono, &mut self.inbox, &mut self.outbox);
        self.outbox.iter().try_for_each(|(_, datagram)| socket.send(datagram).map(drop))?;
        for event in self.inbox.iter() {
            match event {
                Event::Connected { .. } => self.is_open = true,
                Event::Message { payload, .. } => messages(payload),
                Event::Disconnected { reason, .. } => bail!("a player lost its link: {reason}"),
            }
        }
        self.outbox.clear();
        self.inbox.clear();
        Ok(())
    }
}

pub struct WebRtc {
    rtc: Rtc,
    /// Its own, and the gateway's.
    addresses: [SocketAddr; 2],
    reliable: ChannelId,
    sequenced: ChannelId,
    open_channels: u8,
    next_number: u16,
}

impl WebRtc {
    pub async fn dial(mesh: &LiveMesh, own: SocketAddr, gateway: SocketAddr) -> Result<Self> {
        let mut rtc = Rtc::builder().clear_codecs().build(Now::real().mono);
        rtc.add_local_candidate(Candidate::host(own, Protocol::Udp)?);
        let mut changes = rtc.sdp_api();
        let reliable =
            changes.add_channel_with_config(ChannelConfig { negotiated: Some(0), ..Default::default() });
        let sequenced = changes.add_channel_with_config(ChannelConfig {
            negotiated: Some(1),
            ordered: false,
            reliability: Reliability::MaxRetransmits { retransmits: 0 },
            ..Default::default()
        });
        let (offer, pending) = changes.apply().context("there is nothing to offer")?;
        let answer = mesh.post(&format!("http://{gateway}/nebula/rtc"), offer.to_sdp_string()).await?;
        rtc.sdp_api().accept_answer(pending, SdpAnswer::from_sdp_string(&answer)?)?;
        Ok(Self { rtc, addresses: [own, gateway], reliable, sequenced, open_channels: 0, next_number: 0 })
    }
}

impl Link for WebRtc {
    fn is_open(&self) -> bool {
        self.open_channels == 2
    }

    fn receive(&mut self, now: Now, datagram: &[u8]) -> Result<()> {
        let [own, gateway] = self.addresses;
        Ok(self
            .rtc
            .handle_input(Input::Receive(now.mono, Receive::new(Protocol::Udp, gateway, own, datagram)?))?)
    }

    fn send(&mut self, delivery: Delivery, message: &[u8]) -> Result<()> {
        let (channel, bytes) = match delivery {
            Delivery::Reliable => (self.reliable, message.to_vec()),
            Delivery::Sequenced => {
                self.next_number = self.next_number.wrapping_add(1);
                (self.sequenced, [&self.next_number.to_le_bytes(), message].concat())
            }
        };
        Ok(self.rtc.channel(channel).context("a player lost its link")?.write(true, &bytes).map(drop)?)
    }

    fn poll(&mut self, now: Now, socket: &UdpSocket, messages: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.rtc.handle_input(Input::Timeout(now.mono))?;
        loop {
            match self.rtc.poll_output()? {
                Output::Timeout(_) => return Ok(()),
                Output::Transmit(transmit) => _ = socket.send(&transmit.contents)?,
                Output::Event(str0m::Event::ChannelOpen(..)) => self.open_channels += 1,
                Output::Event(str0m::Event::ChannelData(it)) if it.id == self.reliable => messages(&it.data),
                Output::Event(str0m::Event::ChannelData(it)) => {
                    it.data.get(2..).into_iter().for_each(&mut *messages)
                }
                Output::Event(_) => {}
            }
        }
    }
}
