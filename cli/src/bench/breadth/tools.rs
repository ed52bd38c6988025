//! The features that are timed on real processes, or as a person runs them. Each gives seconds in all.

use anyhow::{Result, ensure};
use nebula_wire::Now;
use nebula_world::{ContainerSpec, SeamSpec, SolidSpec, WorldSpec};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use serde_json::json;

use crate::bench::live::{LiveMesh, resource};
use crate::bench::{plan, restore};

const REPEATS: usize = 5;

/// Streets of uneven width. Each hall has walls and a room within, and a seam joins some to the next.
fn town(containers: u32, seed: u64) -> Result<WorldSpec> {
    let (mut random, mut world) = (Pcg64::seed_from_u64(seed), WorldSpec::default());
    let side = (f64::from(containers) / 2.0).sqrt().ceil() as usize;
    let [xs, zs] = [(); 2].map(|()| {
        let mut edge = 0.0;
        Vec::from_iter((0..=side).map(|_| (edge += f64::from(random.random_range(20..90)), edge).1))
    });
    for (x, z) in (0..side).flat_map(|z| (0..side).map(move |x| (x, z))) {
        let (id, size) = (format!("hall-{x}-{z}"), [xs[x + 1] - xs[x], 10.0, zs[z + 1] - zs[z]]);
        let center = [xs[x].midpoint(xs[x + 1]), 5.0, zs[z].midpoint(zs[z + 1])];
        let wall = |_| {
            let [x, z] = [size[0], size[2]].map(|length| (length * random.random_range(-0.4..0.4)).round());
            serde_json::from_value::<SolidSpec>(json!({"center": [x, -3, z], "size": [4, 4, 0.5]}))
        };
        let geometry = (0..3).map(wall).collect::<Result<_, _>>()?;
        world.containers.push(ContainerSpec {
            id: id.clone(),
            center,
            size,
            geometry,
            spawn: true,
            ..Default::default()
        });
        let mut inner =
            ContainerSpec { id: format!("inner-{x}-{z}"), size: [8.0, 4.0, 8.0], ..Default::default() };
        if x > 0 && random.random_bool(0.25) {
            inner.center = [xs[x], 2.0, center[2]];
            inner.seam = Some(SeamSpec::between(&format!("hall-{}-{z}", x - 1), &id));
        } else {
            inner.parent = Some(id);
        }
        world.containers.push(inner);
    }
    world.containers.truncate(containers as usize);
    Ok(world)
}

/// The median, by the wall clock, of this program with these arguments.
pub fn run_time(args: &[&str]) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..REPEATS {
        let (mut command, started) = (crate::bench::live::this_program(args[0])?, Now::real().mono);
        ensure!(command.args(&args[1..]).status()?.success(), "`{}` failed", args.join(" "));
        times.push(Now::real().mono - started);
    }
    times.sort_unstable();
    Ok(times[REPEATS / 2].as_secs_f64())
}

pub fn validation(containers: u32, seed: u64) -> Result<f64> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, format!("{:#}", resource("World", json!(town(containers, seed)?))))?;
    run_time(&["world", "validate", &file.path().to_string_lossy()])
}

/// A whole step of the operator that places everything, on a worker for each 20 containers.
pub fn planning(containers: u32, seed: u64) -> Result<f64> {
    Ok(plan::operator_step(&town(containers, seed)?, containers.div_ceil(20) as u16, |_| None) / 1e3)
}

/// By the wall clock, until `dev` says that players can join.
pub fn start_up(containers: u32, seed: u64) -> Result<f64> {
    let (world, started) = (town(containers, seed)?, Now::real().mono);
    let _mesh =
        crate::block_on(LiveMesh::start_in(&world, json!({"replicas": 2}), &[("ARENA_NPCS", 0)], &[]))?;
    Ok((Now::real().mono - started).as_secs_f64())
}

pub fn saving(entities: u32) -> Result<restore::Report> {
    restore::run(restore::Args {
        entities,
        containers: entities.div_ceil(200),
        workers: 2,
        database_url: None,
    })
}
