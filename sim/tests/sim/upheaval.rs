//! Everything that can happen to a mesh short of a worker's crash, at random and overlapping.

use nebula_sim::{Conditions, Setup, Sim};
use nebula_world::WorldSpec;

use crate::support::*;

const PLAYERS: usize = 8;
const ENTITIES: usize = 4 * 6 + PLAYERS;

fn pick<T: Clone>(sim: &mut Sim, choices: &[T]) -> T {
    choices[sim.next_random() as usize % choices.len()].clone()
}

fn disturb(sim: &mut Sim) {
    let workers: Vec<String> = sim.rows().workers.keys().cloned().collect();
    let containers: Vec<String> = sim.rows().leases.keys().cloned().collect();
    let (worker, container, gateway) =
        (pick(sim, &workers), pick(sim, &containers), pick(sim, &["g1", "g2"]));
    match sim.next_random() % 10 {
        0..=3 => _ = sim.ledger().move_container(&container, &worker),
        4 | 5 => sim.terminate(&worker),
        6 if sim.is_alive(gateway) => sim.terminate(gateway),
        7 if sim.is_alive(gateway) => sim.kill(gateway),
        8 => {
            let outage = sim.next_random() % 2000;
            sim.stop_control_plane();
            sim.run_ms(outage);
            sim.start_control_plane();
        }
        _ => {}
    }
}

fn restart_gateways(sim: &mut Sim) {
    for gateway in ["g1", "g2"] {
        if !sim.is_alive(gateway) {
            sim.restart_gateway(gateway);
        }
    }
}

#[test]
fn everyone_keeps_their_pawn_and_the_world_stays_whole() {
    for seed in seeds(4) {
        let setup = Setup {
            seed,
            world: WorldSpec::grid(2, 15.0),
            workers: 3,
            warm: 1,
            gateways: 2,
            ..Setup::default()
        };
        let mut sim = Sim::new(setup.with_walkers(6));
        sim.network.between_workers = Conditions::ms(seed % 3 * 8, 2).lossy(0.03);
        sim.network.gateway_to_worker = Conditions::ms(1, 1).lossy(0.02);
        sim.network.client_to_gateway = Conditions::ms(15, 5).lossy(0.02);
        sim.join(PLAYERS);
        sim.players.iter_mut().enumerate().for_each(|(lane, player)| player.route = shuttle(lane));
        for _ in 0..25 {
            disturb(&mut sim);
            let pause = sim.next_random() % 900;
            sim.run_ms(pause);
            restart_gateways(&mut sim);
        }
        for _ in 0..15 {
            sim.run_ms(1000);
            restart_gateways(&mut sim);
        }

        let is_playing = |sim: &Sim, player: &nebula_sim::Player| {
            player.client.view().replicas().len() == ENTITIES
                && sim.tick() - player.sighting.as_ref().unwrap().tick < 10
        };
        sim.until("everyone to see the whole world", |sim| {
            let owned: usize = sim.workers().map(|worker| worker.owned().count()).sum();
            sim.is_settled() && owned == ENTITIES && sim.players.iter().all(|player| is_playing(sim, player))
        });
        sim.assert_rules_held();
        assert!(sim.players.iter().all(|player| player.pawn_changes == 0), "seed {seed}");
    }
}
