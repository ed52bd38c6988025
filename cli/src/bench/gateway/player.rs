//! A player that sends what a real one does, and only counts what it gets, so that many share a core.

use std::io::ErrorKind;
use std::net::UdpSocket;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nebula::Call;
use nebula_transport::{Delivery, MAX_DATAGRAM};
use nebula_wire::compact::{self, Unpacker};
use nebula_wire::{
    ClientInput, EntityRpc, Hello, InputFrame, List, Message, Now, PROTOCOL_VERSION, Ping, Role, Tick,
    method_hash, unbatch,
};

use super::links::Link;
use crate::bench::compare::Go;

/// As the arena's.
const INPUT: [u8; 21] = [0; 21];
const LEAD_TICKS: u64 = 2;

#[derive(Default)]
pub struct Tally {
    pub inputs: u64,
    pub owner_states: u64,
    pub updates: u64,
    pub bytes: u64,
    /// In seconds.
    pub round_trips: Vec<f64>,
}

pub struct Player {
    socket: UdpSocket,
    link: Box<dyn Link>,
    /// Until it is sent.
    hello: Option<Vec<u8>>,
    is_probe: bool,
    sight: Sight,
    scratch: [Vec<u8>; 2],
}

#[derive(Default)]
struct Sight {
    /// Its net id and epoch.
    pawn: Option<(u64, u32)>,
    entities: usize,
    unpacker: Unpacker,
    missing: Vec<u8>,
    /// When the kernel had the last datagram, in seconds. Only a probe knows.
    arrived_at: f64,
}

impl Player {
    pub fn new(
        socket: UdpSocket,
        link: Box<dyn Link>,
        number: usize,
        is_compact: bool,
        is_probe: bool,
    ) -> Result<Self> {
        socket.set_nonblocking(true)?;
        let hello = Hello {
            protocol_version: PROTOCOL_VERSION,
            role: Role::CLIENT,
            id: number.to_string(),
            ..Hello::default()
        };
        let hello =
            [&Message::Hello(hello).to_vec()?[..], if is_compact { compact::REQUEST } else { &[] }].concat();
        Ok(Self {
            socket,
            link,
            hello: Some(hello),
            is_probe,
            sight: Sight::default(),
            scratch: Default::default(),
        })
    }

    pub fn has_pawn(&self) -> bool {
        self.sight.pawn.is_some()
    }

    pub fn entities_in_view(&self) -> usize {
        self.sight.entities
    }

    pub fn start_trace(&mut self, start: Tick) -> Result<()> {
        let ((net_id, epoch), args) =
            (self.sight.pawn.context("it has no pawn")?, nebula_sim::game::encode(&Go(start)));
        let (behavior_index, method_hash) = (Go::BEHAVIOR, method_hash(Go::METHOD));
        let call =
            EntityRpc { net_id, epoch, behavior_index, method_hash, args: &args, ..EntityRpc::default() };
        self.link.send(Delivery::Reliable, &Message::ServerRpc(call).to_vec()?)
    }

    pub fn turn(&mut self, tally: &mut Tally) -> Result<()> {
        let Self { socket, link, sight, scratch: [list, bytes], .. } = self;
        let now = Now::real();
        let mut datagram = [0; MAX_DATAGRAM];
        loop {
            let size = match socket.recv(&mut datagram) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                size => size?,
            };
            tally.bytes += size as u64;
            link.receive(now, &datagram[..size])?;
            if self.is_probe {
                sight.arrived_at = last_arrival(socket)?.as_secs_f64();
                link.poll(now, socket, &mut |payload| sight.read(payload, tally))?;
            }
        }
        if let Some(hello) = self.hello.take_if(|_| link.is_open()) {
            link.send(Delivery::Reliable, &hello)?;
        }
        if !sight.missing.is_empty() {
            link.send(Delivery::Sequenced, &std::mem::take(&mut sight.missing))?;
        }
        if sight.pawn.is_some() {
            let newest = (Tick::at(now.wall) + LEAD_TICKS).wire();
            let frames = [2, 1, 0].map(|age| InputFrame { tick: newest.wrapping_sub(age), payload: &INPUT });
            let inputs = ClientInput { client_id: 0, frames: List::pack(frames, list)? };
            link.send(Delivery::Sequenced, Message::ClientInput(inputs).encode(bytes)?)?;
            tally.inputs += 1;
            if self.is_probe {
                let client_time = Now::real().wall.duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
                link.send(Delivery::Sequenced, Message::Ping(Ping { client_time }).encode(bytes)?)?;
            }
        }
        link.poll(now, socket, &mut |payload| sight.read(payload, tally))
    }
}

impl Sight {
    fn read(&mut self, payload: &[u8], tally: &mut Tally) {
        for message in unbatch(payload) {
            let message = match message {
                [compact::STATE, body @ ..] => {
                    self.unpacker.unpack(body, &mut self.missing).map(Message::WorldState)
                }
                _ => Message::decode(message),
            };
            match message {
                Ok(Message::WorldState(batch)) => tally.updates += batch.entries.len() as u64,
                Ok(Message::OwnerState(state)) => {
                    self.pawn = Some((state.net_id, state.epoch));
                    tally.owner_states += 1;
                }
                Ok(Message::EntitySpawn(spawn)) => self.entities += usize::from(spawn.view_seq != 0),
                Ok(Message::EntityDespawn(_)) => self.entities -= 1,
                Ok(Message::Pong(pong)) => tally.round_trips.push(self.arrived_at - pong.client_time),
                _ => {}
            }
        }
    }
}

/// When the kernel had the datagram that was last read, however long that then waited for this process.
#[allow(unsafe_code)]
fn last_arrival(socket: &UdpSocket) -> Result<Duration> {
    use rustix::ioctl::{Getter, Opcode, ioctl};
    const SIOCGSTAMPNS: Opcode = 0x8907;
    // SAFETY: Linux answers this request with a `timespec`, which is two longs.
    let stamp = unsafe { ioctl(socket, Getter::<SIOCGSTAMPNS, [std::ffi::c_long; 2]>::new()) };
    // The first request only has the kernel start stamping.
    let [seconds, nanos] =
        stamp.or_else(|error| if error == rustix::io::Errno::NOENT { Ok([0; 2]) } else { Err(error) })?;
    Ok(Duration::new(seconds as u64, nanos as u32))
}
