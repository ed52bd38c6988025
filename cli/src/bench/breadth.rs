//! `bench breadth`: what a unit of each feature costs, at three sizes. It should not rise with the size.

mod in_play;
mod tools;

use std::fmt;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

/// Of the usual size.
const SCALES: [f64; 3] = [0.1, 1.0, 10.0];

#[derive(clap::Args)]
pub struct Args {
    /// [default: all]
    features: Vec<Feature>,
    /// Chooses the worlds, and what happens in them [default: a random one]
    #[arg(long)]
    seed: Option<u64>,
    /// Multiplies every size, to see whether a rise goes on once the data has outgrown the processor's caches
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=6))]
    times: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
enum Feature {
    Joins,
    Spawns,
    Variables,
    Maps,
    CallsFromClients,
    CallsToClients,
    CallsBetweenEntities,
    Handovers,
    Moves,
    Rewinds,
    Saves,
    Restores,
    Validation,
    Planning,
    StartUp,
}

impl Feature {
    /// The usual size, what that counts, and what is timed.
    fn measure(self) -> (u32, &'static str, &'static str) {
        match self {
            Self::Joins => (200, "players", "a join"),
            Self::Spawns => (1000, "entities", "a spawn and a despawn"),
            Self::Variables => (1000, "entities", "a change"),
            Self::Maps => (1000, "keys in a map", "a change"),
            Self::CallsFromClients => (100, "players", "a call"),
            Self::CallsToClients | Self::CallsBetweenEntities => (1000, "entities", "a call"),
            Self::Handovers => (1000, "entities", "a handover"),
            Self::Moves => (1000, "entities", "an entity"),
            Self::Rewinds => (1000, "entities", "a shot"),
            Self::Saves | Self::Restores => (20_000, "entities", "an entity"),
            Self::Validation | Self::Planning | Self::StartUp => (1000, "containers", "a container"),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    seed: u64,
    rows: Vec<Row>,
    /// `nebula-mesh --version`, from its start to its exit.
    bare_start_ms: f64,
}

#[derive(Serialize)]
struct Row {
    feature: Feature,
    sizes: [u32; 3],
    microseconds: [f64; 3],
}

pub fn run(Args { features, seed, times }: Args) -> Result<Report> {
    let _quiet = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
    let (seed, mut rows) = (seed.unwrap_or_else(|| rand::random::<u16>().into()), Vec::new());
    for &feature in if features.is_empty() { Feature::value_variants() } else { &features } {
        let sizes = SCALES.map(|scale| (f64::from(feature.measure().0 * u32::from(times)) * scale) as u32);
        let mut microseconds = [0.0; 3];
        for (size, cost) in sizes.into_iter().zip(&mut microseconds) {
            let seconds = match feature {
                Feature::Saves => tools::saving(size).map(|report| report.first_cpu_seconds),
                Feature::Restores => tools::saving(size).map(|report| report.second_cpu_seconds),
                Feature::Validation => tools::validation(size, seed),
                Feature::Planning => tools::planning(size, seed),
                Feature::StartUp => tools::start_up(size, seed),
                _ => in_play::seconds_each(feature, size, seed).map(|each| each * f64::from(size)),
            };
            *cost = seconds.with_context(|| format!("{feature:?} at {size}, with seed {seed}"))? * 1e6
                / f64::from(size);
        }
        rows.push(Row { feature, sizes, microseconds });
    }
    Ok(Report { seed, rows, bare_start_ms: tools::run_time(&["--version"])? * 1e3 })
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:22}{:21}{:22}  a tenth    usual  tenfold  growth", "", "the usual size", "µs for")?;
        for Row { feature, sizes: [_, size, _], microseconds: [small, usual, large] } in &self.rows {
            let (_, counted, unit) = feature.measure();
            let (name, size, growth) = (format!("{feature:?}"), format!("{size} {counted}"), large / usual);
            writeln!(f, "{name:22}{size:21}{unit:22}{small:9.2}{usual:9.2}{large:9.2}{growth:8.2}")?;
        }
        write!(f, "the seed was {}; the program starts and exits in {:.1} ms", self.seed, self.bare_start_ms)
    }
}
