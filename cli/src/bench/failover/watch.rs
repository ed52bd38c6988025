//! Players who walk at a steady pace, so that a pawn's position tells the age of its state.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nebula::Prefab;
use nebula::glam::Vec3;
use nebula_arena::movement::SPEED;
use nebula_arena::{Crate, Input, Npc};
use nebula_client::wire::{Now, Reader};
use nebula_client::{Config, Connection, Event, LinkTrouble, Replica};
use serde::Serialize;

/// The share of full speed. A trial is over before a pawn leaves its container.
const PACE: f32 = 0.1;
/// Saves are of different moments, so two pawns can return overlapping, and one is then pushed back.
/// This is two radii and that push.
const CONTACT_METRES: f32 = 1.0;
const FRAME: Duration = Duration::from_millis(4);

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Seen {
    /// The failed worker's entities that were to come back, and those that did not.
    pub watched: u64,
    pub missing: u64,
    /// From the signal until the last of them moved on a client again or, if it was at rest, was announced.
    pub back_ms: f64,
    /// How far back in its walk a pawn was put, at most.
    pub lost_ms: f64,
    pub pawn_changes: u64,
    pub disconnects: u64,
    /// Entities that were doubled or went back to an older epoch, and pawns that were put back a second time.
    pub stale_effects: u64,
}

/// A player's pawn, or any other entity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Player(usize),
    Entity(u64),
}

struct Sighting {
    net_id: u64,
    prefab: u16,
    worker: u16,
    epoch: u32,
    position: Vec3,
}

#[derive(Default)]
struct Log {
    latest: BTreeMap<Subject, Sighting>,
    failed_at: Option<Instant>,
    /// What has not come back yet, with the net id and epoch that it had.
    awaited: BTreeMap<Subject, (u64, u32)>,
    seen: Seen,
}

impl Log {
    fn note(&mut self, player: usize, client_id: u64, event: Event<'_>) {
        match event {
            Event::Spawned(replica) | Event::Respawned { replica, .. } => {
                let Replica { net_id, prefab_id: prefab, worker_index: worker, epoch, .. } = *replica;
                let subject = match replica.owner_client_id {
                    0 => Subject::Entity(net_id),
                    owner if owner == client_id => Subject::Player(player),
                    _ => return,
                };
                let before = self.latest.get(&subject);
                self.seen.pawn_changes += u64::from(before.is_some_and(|before| before.net_id != net_id));
                if before.is_none_or(|before| before.net_id != net_id || before.epoch <= epoch) {
                    let position = before.map_or(Vec3::MIN, |before| before.position);
                    self.latest.insert(subject, Sighting { net_id, prefab, worker, epoch, position });
                }
                if prefab == Crate::ID {
                    self.welcome_back(subject, net_id, epoch);
                }
            }
            Event::Moved { replica, .. } => {
                self.welcome_back(Subject::Entity(replica.net_id), replica.net_id, replica.epoch);
            }
            Event::OwnerState(state) => {
                let is_return = self.welcome_back(Subject::Player(player), state.net_id, state.epoch);
                let position: Vec3 = Reader::new(state.state).get().unwrap_or_default();
                let Some(sighting) = self.latest.get_mut(&Subject::Player(player)) else { return };
                let (worker, setback) =
                    (sighting.worker, std::mem::replace(&mut sighting.position, position).z - position.z);
                if is_return {
                    self.seen.lost_ms = self.seen.lost_ms.max(f64::from(setback / (PACE * SPEED)) * 1000.0);
                }
                if !is_return && self.failed_at.is_some() && setback > 0.001 {
                    let others = self
                        .latest
                        .iter()
                        .filter(|(subject, it)| **subject != Subject::Player(player) && it.worker == worker);
                    let nearest =
                        others.map(|(_, it)| it.position.distance(position)).fold(f32::MAX, f32::min);
                    self.seen.stale_effects +=
                        u64::from(self.seen.pawn_changes == 0 || nearest > CONTACT_METRES);
                }
            }
            Event::Reconnecting(LinkTrouble::Lost(_)) | Event::Ended(_) => self.seen.disconnects += 1,
            _ => {}
        }
    }

    fn welcome_back(&mut self, subject: Subject, net_id: u64, epoch: u32) -> bool {
        let is_back = self.awaited.get(&subject).is_some_and(|before| before.0 != net_id || before.1 < epoch);
        if let Some(failed_at) = self.failed_at.filter(|_| is_back) {
            self.awaited.remove(&subject);
            self.seen.back_ms = (Now::real().mono - failed_at).as_secs_f64() * 1000.0;
        }
        is_back
    }
}

pub struct Players {
    log: Arc<Mutex<Log>>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<io::Result<()>>,
}

impl Players {
    pub fn join(gateway: SocketAddr, count: u32) -> Self {
        let (log, stop) = (Arc::<Mutex<Log>>::default(), Arc::<AtomicBool>::default());
        let thread = std::thread::spawn({
            let (log, stop) = (log.clone(), stop.clone());
            move || play(gateway, count, &log, &stop)
        });
        Self { log, stop, thread }
    }

    /// The worker with this index is about to fail.
    pub fn expect_back(&self, worker: u16, only_persistent: bool) {
        let log = &mut *self.log.lock().expect("nothing panics with the log");
        let is_watched = |it: &Sighting| it.worker == worker && !(only_persistent && it.prefab == Npc::ID);
        let watched = log.latest.iter().filter(|(_, it)| is_watched(it));
        log.awaited = watched.map(|(subject, it)| (*subject, (it.net_id, it.epoch))).collect();
        log.seen = Seen { watched: log.awaited.len() as u64, ..Seen::default() };
        log.failed_at = Some(Now::real().mono);
    }

    pub fn seen(&self) -> Seen {
        summary(&self.log)
    }

    pub fn finish(self) -> Result<Seen> {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.join().map_err(|_| anyhow!("the players panicked"))??;
        Ok(summary(&self.log))
    }
}

fn summary(log: &Mutex<Log>) -> Seen {
    let log = log.lock().expect("nothing panics with the log");
    Seen { missing: log.awaited.len() as u64, ..log.seen.clone() }
}

fn play(gateway: SocketAddr, count: u32, log: &Mutex<Log>, stop: &AtomicBool) -> io::Result<()> {
    let open = |number| Connection::open(Config::new(vec![gateway], format!("walker-{number}")));
    let mut connections: Vec<Connection> = (0..count).map(open).collect();
    let input = Input { move_z: PACE, ..Input::default() }.to_bytes();
    while !stop.load(Ordering::Relaxed) {
        for (player, connection) in connections.iter_mut().enumerate() {
            let mut client_id = connection.welcome().map_or(0, |welcome| welcome.client_id);
            let mut log = log.lock().expect("nothing panics with the log");
            let mut note = |event: Event<'_>| {
                if let Event::Welcomed { welcome, .. } = event {
                    client_id = welcome.client_id;
                }
                log.note(player, client_id, event);
            };
            connection.receive(&mut note)?;
            connection.send_inputs(|_, bytes| bytes.extend(&input));
            connection.flush(&mut note)?;
        }
        std::thread::sleep(FRAME);
    }
    let stats = connections.iter().map(|connection| connection.stats());
    let stale: u64 = stats.map(|stats| stats.doubled + stats.epoch_regressions).sum();
    log.lock().expect("nothing panics with the log").seen.stale_effects += stale;
    Ok(())
}
