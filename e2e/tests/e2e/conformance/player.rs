//! A client that plays on a thread of its own while a test does other things.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use nebula_client::wire::{JoinRejected, Welcome};
use nebula_client::{Config, Connection, Ending, Event};
use nebula_e2e::eventually;

pub struct Game {
    pub connection: Connection,
    pub welcomes: Vec<Welcome>,
    /// Reports on the pawn, over the present link, that show an input of ours applied lately.
    pub obeyed: u64,
}

/// Dropping it stops the client without a Goodbye.
pub struct Player(Arc<Mutex<Game>>);

pub fn config(gateways: &[SocketAddr]) -> Config {
    // On a loaded machine a healthy link can be silent for a while.
    Config {
        stall_timeout: Duration::from_secs(5),
        give_up_after: None,
        ..Config::new(gateways.to_vec(), "ada")
    }
}

impl Player {
    pub fn start(config: Config) -> Self {
        let game =
            Arc::new(Mutex::new(Game { connection: Connection::open(config), welcomes: vec![], obeyed: 0 }));
        let weak = Arc::downgrade(&game);
        std::thread::spawn(move || {
            while let Some(game) = weak.upgrade() {
                game.lock().unwrap().frame();
                drop(game);
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        Self(game)
    }

    #[track_caller]
    pub fn join(config: Config) -> Self {
        let player = Self::start(config);
        player.plays_on_link(1);
        player
    }

    /// The refusal that a client with this configuration gets.
    #[track_caller]
    pub fn refused(config: Config) -> JoinRejected {
        match Self::start(config).ending() {
            Ending::Refused(refusal) => refusal,
            other => panic!("not refused: {other}"),
        }
    }

    pub fn game(&self) -> MutexGuard<'_, Game> {
        self.0.lock().unwrap()
    }

    #[track_caller]
    pub fn ending(&self) -> Ending {
        eventually("the client to stop", || self.game().connection.ending().cloned().ok_or("it has not"))
    }

    /// Waits until it steers its pawn over its `number`th link, and returns the pawn.
    #[track_caller]
    pub fn plays_on_link(&self, number: usize) -> u64 {
        self.game().obeyed = 0;
        eventually("the player to steer its pawn", || {
            let game = self.game();
            assert_eq!(game.connection.ending(), None);
            assert!(game.welcomes.len() <= number, "it reconnected");
            let pawn =
                game.connection.view().pawn().filter(|_| game.welcomes.len() == number && game.obeyed >= 10);
            pawn.map(|pawn| pawn.net_id)
                .ok_or_else(|| format!("{} links, {:?}", game.welcomes.len(), game.connection.join_status()))
        })
    }

    pub fn welcome(&self) -> Welcome {
        self.game().welcomes.last().expect("it was welcomed").clone()
    }

    pub fn token(&self) -> String {
        self.game().connection.token().into()
    }
}

impl Game {
    fn frame(&mut self) {
        let Self { connection, welcomes, obeyed } = self;
        let mut on_event = |event: Event| match event {
            Event::Welcomed { welcome, .. } => {
                welcomes.push(welcome.clone());
                *obeyed = 0;
            }
            Event::OwnerState(state) => {
                *obeyed += u64::from(state.tick.wrapping_sub(state.last_input_tick) < 2)
            }
            _ => {}
        };
        connection.receive(&mut on_event).unwrap();
        connection.send_inputs(|_, bytes| bytes.extend([0; 21]));
        connection.flush(&mut on_event).unwrap();
    }
}
