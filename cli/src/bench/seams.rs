//! `bench seams`: a firefight across a seam, against the same fight on one worker.

mod chart;
mod field;
mod fighter;
mod history;
mod real;
mod report;
mod simulated;
mod statistics;

use std::path::PathBuf;

use anyhow::{Context, Result};
use nebula::Safeguards;

pub use self::real::{WorkerArgs, run_worker};
pub use self::report::Report;
use self::report::Run;

#[derive(clap::Args)]
pub struct Args {
    /// Crossings in each run, and the least number of shots across workers
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(100..=1_000_000))]
    crossings: u32,
    /// Separate fights of eight players each
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u8).range(1..=32))]
    squads: u8,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Play the one-worker and 40 ms runs on real processes, in real time
    #[arg(long)]
    real: bool,
    /// Judge a mesh without this safeguard, which must fail
    #[arg(long, value_enum, conflicts_with = "real")]
    without: Option<Safeguard>,
    /// Draw the distributions as SVG files in this directory
    #[arg(long, value_name = "DIR")]
    draw: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Safeguard {
    Prewarming,
    CatchUp,
}

/// The round trip between workers at which the targets apply.
const JUDGED_MS: u64 = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Scenario {
    /// None is one worker.
    round_trip_ms: Option<u64>,
    without: Option<Safeguard>,
}

impl Scenario {
    const BASELINE: Self = Self { round_trip_ms: None, without: None };

    fn split(round_trip_ms: u64, without: Option<Safeguard>) -> Self {
        Self { round_trip_ms: Some(round_trip_ms), without }
    }

    fn name(self) -> String {
        match (self.round_trip_ms, self.without) {
            (None, _) => "one worker".into(),
            (Some(ms), None) => format!("{ms} ms"),
            (Some(ms), Some(Safeguard::Prewarming)) => format!("{ms} ms, no pre-warming"),
            (Some(ms), Some(Safeguard::CatchUp)) => format!("{ms} ms, no catch-up"),
        }
    }

    fn safeguards(self) -> Safeguards {
        let has = |safeguard| self.without != Some(safeguard);
        Safeguards {
            prewarm: has(Safeguard::Prewarming),
            catch_up: has(Safeguard::CatchUp),
            ..Safeguards::default()
        }
    }
}

pub fn run(args: Args) -> Result<Report> {
    let judged = Scenario::split(JUDGED_MS, args.without);
    let mut scenarios = vec![Scenario::BASELINE, judged];
    if !args.real && args.without.is_none() {
        scenarios.insert(1, Scenario::split(0, None));
        scenarios.push(Scenario::split(2 * JUDGED_MS, None));
        scenarios.extend(
            [Safeguard::Prewarming, Safeguard::CatchUp].map(|it| Scenario::split(JUDGED_MS, Some(it))),
        );
    }
    if let Some(directory) = &args.draw {
        std::fs::create_dir_all(directory).with_context(|| format!("cannot make {}", directory.display()))?;
    }
    let runs = match args.real {
        true => scenarios.iter().map(|scenario| real::play(&args, *scenario)).collect::<Result<_>>()?,
        false => simulate(&args, &scenarios),
    };
    if let Some(directory) = &args.draw {
        chart::draw_all(&runs, directory)?;
    }
    Ok(Report::new(&runs, judged, args.crossings as usize))
}

fn simulate(args: &Args, scenarios: &[Scenario]) -> Vec<Run> {
    std::thread::scope(|threads| {
        let started: Vec<_> =
            scenarios.iter().map(|it| threads.spawn(|| simulated::play(args, *it))).collect();
        started.into_iter().map(|run| run.join().expect("a run does not panic")).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Too short to be sure of equivalence or of the share in contact, so those are left to the full benchmark.
    #[test]
    fn a_short_fight_has_no_gaps_and_true_shots_unless_a_safeguard_is_off() {
        let args = Args { crossings: 300, squads: 2, seed: 1, real: false, without: None, draw: None };
        let [judged, cold, skipping] = [None, Some(Safeguard::Prewarming), Some(Safeguard::CatchUp)]
            .map(|it| Scenario::split(JUDGED_MS, it));
        let runs = simulate(&args, &[Scenario::BASELINE, judged, cold, skipping]);
        let report = Report::new(&runs, judged, 300);
        let is_open =
            |failure: &String| failure.contains(report::UNDECIDED) || failure.contains("in contact");
        assert!(report.failures.iter().all(is_open), "{report}");

        let directory = tempfile::tempdir().unwrap();
        chart::draw_all(&runs, directory.path()).unwrap();
        let drawn = std::fs::read_to_string(directory.path().join("error.svg")).unwrap();
        assert_eq!(drawn.matches("<polyline").count(), runs.len());
    }
}
