//! One bot: a client that walks, and watches for what a mesh must never do.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use nebula::Prefab;
use nebula_arena::{Input, Npc};
use nebula_client::wire::glam::Vec3;
use nebula_client::wire::{ContainerRef, HoldReason, Now, OwnerState, Reader, TICK_PERIOD, TICK_RATE};
use nebula_client::{Connection, Ending, Event, LinkTrouble, Replica, Stats};
use nebula_transport::Socket;

use super::report::Tally;
use super::senses::Senses;
use super::swarm::Plan;
use super::walk::{Atlas, Walker};

const SURVEY_INTERVAL: Duration = Duration::from_millis(500);
/// Nothing this near leaves a client's interest, as that takes the radius and 16 m more.
const NEARBY_METRES: f32 = 10.0;
/// Nor does anything walk out of interest and back as quickly as this.
const BLINK: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Pawn {
    net_id: u64,
    epoch: u32,
    container: ContainerRef,
    position: Vec3,
    seen_at: Instant,
}

/// The part of a bot that events update while its connection is borrowed.
struct Observer {
    started: Instant,
    pawn: Option<Pawn>,
    is_welcomed: bool,
    /// Whether the pawn's state has come over the present link.
    is_playing: bool,
    has_moved_on: bool,
    despawns: VecDeque<(Instant, u64)>,
    senses: Option<Senses>,
}

pub struct Bot {
    connection: Connection,
    observer: Observer,
    walker: Walker,
    /// Ticks to let pass between datagrams.
    skipped_ticks: u32,
    due: Instant,
    survey_at: Instant,
    counted: Stats,
    most_owned: usize,
}

impl Bot {
    pub fn new(plan: &Plan, index: usize, started: Instant) -> Self {
        let mut config = plan.config.clone();
        config.name = format!("{}-{}", config.name, index + 1);
        let first_gateway = index % config.gateways.len().max(1);
        config.gateways.rotate_left(first_gateway);
        let observer = Observer {
            started,
            pawn: None,
            is_welcomed: false,
            is_playing: false,
            has_moved_on: false,
            despawns: VecDeque::new(),
            senses: plan.world.clone().map(|world| Senses::new(world, plan.fights)),
        };
        Self {
            connection: Connection::open(config),
            observer,
            walker: Walker::new(started),
            skipped_ticks: (u32::from(TICK_RATE) / plan.input_rate).saturating_sub(1),
            due: started,
            survey_at: started,
            counted: Stats::default(),
            most_owned: 1,
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = &Socket> {
        self.connection.sockets()
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.due <= now
    }

    pub fn has_ended(&self) -> bool {
        self.connection.ending().is_some() && self.sockets().next().is_none()
    }

    pub fn leave(&mut self, now: Now) {
        self.connection.leave(now);
        self.due = now.mono;
    }

    pub fn step(&mut self, has_mail: bool, atlas: &mut Atlas, tally: &mut Tally) -> io::Result<()> {
        let now = Now::real();
        if has_mail {
            self.connection.receive(&mut |event| self.observer.observe(now, event, tally))?;
            tally.add_stats(self.connection.stats(), &mut self.counted);
        }
        if std::mem::take(&mut self.observer.has_moved_on) {
            self.note_place(tally);
        }
        // In play, acknowledgements and pongs wait for the next input, as in a game that sends once a frame.
        let is_settled = self.observer.is_playing && self.connection.ports().count() == 1;
        if is_settled && !self.is_due(now.mono) {
            return Ok(());
        }

        if let Some(pawn) = self.observer.pawn {
            let heading = self.walker.steer(now.mono, pawn.container, pawn.position, atlas);
            let view_tick = self.connection.server_tick(now).unwrap_or_default();
            let (move_x, move_z) = heading.into();
            let input = Input { move_x, move_z, yaw: move_x.atan2(move_z), view_tick, ..Input::default() };
            match &mut self.observer.senses {
                Some(senses) => senses.act(now, &mut self.connection, input, tally),
                None => self.connection.send_inputs(|_, bytes| bytes.extend(input.to_bytes())),
            }
        }
        if now.mono >= self.survey_at {
            self.survey(tally);
            self.survey_at = now.mono + SURVEY_INTERVAL;
        }
        self.connection.flush(&mut |event| self.observer.observe(now, event, tally))?;

        let next_input = self.connection.next_input_at().map(|at| at + TICK_PERIOD * self.skipped_ticks);
        let next_timer = self.connection.next_timeout(now).filter(|_| !is_settled || next_input.is_none());
        self.due = next_input.into_iter().chain(next_timer).min().unwrap_or(self.survey_at);
        Ok(())
    }

    fn note_place(&self, tally: &mut Tally) {
        if let Some(row) =
            self.observer.pawn.and_then(|pawn| self.connection.view().container(pawn.container))
        {
            tally.note_place(&row.entry.container_id, &row.entry.worker_id);
        }
    }

    fn survey(&mut self, tally: &mut Tally) {
        let Some(welcome) = self.connection.welcome() else { return };
        let view = self.connection.view();
        if self.observer.pawn.is_none() {
            let status = self.connection.join_status();
            tally.still_waiting = Some(match status.reason {
                HoldReason::SCOPE_INACTIVE => {
                    "welcomed, but their scope is not active; see `nebula-mesh scope activate`".into()
                }
                reason => format!("welcomed, but given no pawn (hold reason {})", reason.0),
            });
            return;
        }
        // The arena gives a player one pawn.
        let owned = view.replicas().filter(|replica| replica.owner_client_id == welcome.client_id).count();
        tally.entities_doubled += owned.saturating_sub(self.most_owned) as u64;
        self.most_owned = self.most_owned.max(owned);
        tally.entities_in_view += view.replicas().len() as u64;
        tally.surveys += 1;
        self.note_place(tally);
    }
}

impl Observer {
    fn observe(&mut self, now: Now, event: Event, tally: &mut Tally) {
        self.senses.iter_mut().for_each(|senses| senses.observe(&event));
        let now = now.mono;
        match event {
            Event::OwnerState(state) => self.observe_pawn(now, state, tally),
            Event::Spawned(replica) => {
                while self.despawns.pop_front_if(|(at, _)| now - *at > BLINK).is_some() {}
                tally.entities_lost +=
                    u64::from(self.despawns.iter().any(|(_, net_id)| *net_id == replica.net_id));
            }
            Event::Despawned(replica) if self.should_stay(replica) => tally.entities_lost += 1,
            // One that a new gateway never announced may be just outside the radius, and about to walk in.
            Event::Despawned(replica) if replica.is_announced() => {
                self.despawns.push_back((now, replica.net_id))
            }
            Event::Welcomed { .. } => {
                tally.reconnects += u64::from(std::mem::replace(&mut self.is_welcomed, true));
                self.set_playing(false, tally);
            }
            Event::Reconnecting(LinkTrouble::Draining { .. }) => tally.drains += 1,
            Event::Reconnecting(LinkTrouble::Stalled) => tally.stalls += 1,
            Event::Reconnecting(LinkTrouble::Lost(_)) => {
                tally.links_lost += 1;
                self.set_playing(false, tally);
            }
            Event::Ended(ending) => {
                self.set_playing(false, tally);
                self.pawn = None;
                if *ending != Ending::Left {
                    *tally.ended.entry(ending.to_string()).or_default() += 1;
                }
            }
            _ => {}
        }
    }

    fn set_playing(&mut self, is_playing: bool, tally: &mut Tally) {
        tally.playing = tally.playing + usize::from(is_playing) - usize::from(self.is_playing);
        self.is_playing = is_playing;
    }

    /// Other players may leave at any time and grenades go off, but NPCs stay.
    fn should_stay(&self, replica: &Replica) -> bool {
        self.pawn.is_some_and(|pawn| {
            let is_nearby = replica.container == pawn.container
                && replica.transform.position.distance(pawn.position) < NEARBY_METRES;
            replica.net_id == pawn.net_id || (is_nearby && replica.prefab_id == Npc::ID)
        })
    }

    fn observe_pawn(&mut self, now: Instant, state: &OwnerState, tally: &mut Tally) {
        let position = Reader::new(state.state).get().unwrap_or_default();
        let pawn = Pawn {
            net_id: state.net_id,
            epoch: state.epoch,
            container: state.container,
            position,
            seen_at: now,
        };
        self.set_playing(true, tally);
        tally.owner_states += 1;
        let Some(before) = self.pawn.replace(pawn) else {
            tally.joined += 1;
            tally.join_times.record(now - self.started);
            self.has_moved_on = true;
            return;
        };
        tally.gaps.record(now - before.seen_at);
        if pawn.net_id == before.net_id {
            tally.handovers += u64::from(pawn.epoch != before.epoch);
            tally.container_crossings += u64::from(pawn.container != before.container);
        } else {
            tally.pawn_changes += 1;
        }
        self.has_moved_on |= (pawn.container, pawn.epoch) != (before.container, before.epoch);
    }
}
