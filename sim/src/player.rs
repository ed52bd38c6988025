//! A player on the production client, who checks the rules from what it sees.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use nebula::Call;
use nebula_client::{Client, Event, Port};
use nebula_wire::glam::{DVec3, Vec2};
use nebula_wire::{JoinStatus, Now, Reader, Tick};

use crate::game::{Command, Input, Record, encode};
use crate::network::{Datagram, Network};

const FIRST_PORT: u16 = 20_000;

/// The latest `OwnerState`.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub net_id: u64,
    pub epoch: u32,
    pub tick: Tick,
    pub record: Record,
    pub at: Instant,
}

impl Sighting {
    /// A crash may undo some ticks, and a restorer whose clock is behind runs them again.
    fn is_restoration_of(&self, old: &Self) -> bool {
        self.epoch > old.epoch + 8 && old.tick - self.tick < 30
    }
}

pub struct Player {
    pub client: Client,
    pub host: IpAddr,
    /// It walks between these in turn.
    pub route: Vec<DVec3>,
    pub drive: Option<(u64, Input)>,
    /// While paused it neither reads nor sends, and datagrams pile up as they would in its socket.
    pub paused: bool,
    pub sighting: Option<Sighting>,
    pub statuses: Vec<JoinStatus>,
    pub reconnects: u32,
    pub pawn_changes: u32,
    /// Ticks for which no `OwnerState` came, and the longest time without one.
    pub unreported_ticks: u64,
    pub longest_silence: Duration,
    /// The arguments of the calls that it was sent, by entity.
    pub calls: BTreeMap<u64, Vec<Vec<u8>>>,
    /// Entities that were despawned while in plain view.
    pub lost: u32,
    pub violations: Vec<String>,
    /// A breach of the rules, unless a worker has failed.
    pub(crate) first_gap: Option<String>,
    pub(crate) datagrams: Vec<Datagram>,
}

impl Player {
    pub(crate) fn new(client: Client, host: IpAddr) -> Self {
        Self {
            client,
            host,
            route: Vec::new(),
            drive: None,
            paused: false,
            sighting: None,
            statuses: Vec::new(),
            reconnects: 0,
            pawn_changes: 0,
            unreported_ticks: 0,
            longest_silence: Duration::ZERO,
            calls: BTreeMap::new(),
            lost: 0,
            violations: Vec::new(),
            first_gap: None,
            datagrams: Vec::new(),
        }
    }

    pub fn id(&self) -> u64 {
        self.client.welcome().expect("the player has been welcomed").client_id
    }

    pub fn pawn(&self) -> u64 {
        self.client.view().pawn().expect("the player has a pawn").net_id
    }

    pub fn record(&self) -> &Record {
        &self.sighting.as_ref().expect("the player has had an OwnerState").record
    }

    pub fn position(&self) -> Option<DVec3> {
        self.client.view().world_position(self.client.view().pawn()?)
    }

    pub fn unread_bytes(&self) -> usize {
        self.datagrams.iter().map(|datagram| datagram.data.len()).sum()
    }

    pub fn command(&mut self, command: Command) {
        self.client
            .call(self.pawn(), Command::BEHAVIOR, Command::METHOD, &encode(&command))
            .expect("the pawn is the player's");
    }

    pub(crate) fn turn(&mut self, now: Now, network: &mut Network) {
        let timers = [self.client.next_timeout(now), self.client.next_input_at()];
        if self.paused || self.datagrams.is_empty() && timers.into_iter().flatten().all(|at| at > now.mono) {
            return;
        }
        let (position, mut heard) = (self.position(), Vec::new());
        let frames = self.client.view().containers().map(|(container, _)| container);
        let frames: Vec<_> =
            frames.filter_map(|container| Some((container, self.client.view().frame(container)?))).collect();
        let mut on_event = |event: Event<'_>| match event {
            Event::OwnerState(state) if state.owner_client_id != 0 => {
                heard.push((state.net_id, state.epoch, state.tick, state.state.to_vec()))
            }
            Event::JoinStatus(status) => self.statuses.push(status),
            Event::Reconnecting(_) => self.reconnects += 1,
            Event::Rpc { replica, call } => {
                self.calls.entry(replica.net_id).or_default().push(call.args.to_vec())
            }
            Event::Despawned(replica) => {
                let frame = frames.iter().find(|(container, _)| *container == replica.container);
                let at =
                    frame.map(|(_, frame)| frame.transform_point3(replica.transform.position.as_dvec3()));
                self.lost += u32::from(at.zip(position).is_some_and(|(at, own)| at.distance(own) < 100.0));
            }
            _ => {}
        };
        for Datagram { from, to, data } in self.datagrams.drain(..) {
            self.client.handle_datagram(
                now,
                Port((to.port() - FIRST_PORT).into()),
                from,
                &data,
                &mut on_event,
            );
        }

        if self
            .route
            .first()
            .zip(position)
            .is_some_and(|(goal, own)| (*goal - own).with_y(0.0).length() < 1.0)
        {
            self.route.rotate_left(1);
        }
        let heading = self.route.first().zip(position).map(|(goal, own)| (*goal - own).as_vec3());
        let input = Input {
            heading: heading
                .map_or(Vec2::ZERO, |heading| Vec2::new(heading.x, heading.z).normalize_or_zero()),
        };
        self.client.send_inputs(now, |_, out| out.extend(encode(&input)));
        if let Some((vehicle, input)) = &self.drive {
            self.client.send_drive_inputs(now, *vehicle, |_, out| out.extend(encode(input)));
        }
        self.client.poll(now, &mut on_event, &mut |port, _, outbox| {
            network.send(now.mono, SocketAddr::new(self.host, FIRST_PORT + port.0 as u16), outbox);
        });
        for (net_id, epoch, tick, state) in heard {
            if self.client.view().pawn().is_some_and(|pawn| pawn.net_id == net_id) {
                let record =
                    Reader::new(&state[12..]).get().expect("a pawn reports its record after its position");
                self.note(Sighting {
                    net_id,
                    epoch,
                    tick: Tick::widen(tick, Tick::at(now.wall)),
                    record,
                    at: now.mono,
                });
            }
        }
    }

    fn note(&mut self, new: Sighting) {
        if !new.record.is_whole_at(new.tick) {
            self.first_gap.get_or_insert_with(|| format!("authority gap: {new:?}"));
        }
        match self.sighting.replace(new.clone()) {
            Some(old) if old.net_id != new.net_id => self.pawn_changes += 1,
            Some(old) if new.epoch < old.epoch || new.tick <= old.tick && !new.is_restoration_of(&old) => {
                self.violations.push(format!(
                    "two writers: {:?} after {:?}",
                    (new.epoch, new.tick),
                    (old.epoch, old.tick)
                ))
            }
            Some(old) => {
                self.unreported_ticks += (new.tick - old.tick - 1).max(0) as u64;
                self.longest_silence = self.longest_silence.max(new.at - old.at);
            }
            None => {}
        }
    }
}
