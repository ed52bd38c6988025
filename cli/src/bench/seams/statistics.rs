//! Distributions, and whether two of them have the same tail.

use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

const RESAMPLES: usize = 2000;

/// Values in rising order, each with the share of the samples that are greater.
#[derive(Default)]
pub struct Tail(pub Vec<(f64, f64)>);

impl Tail {
    pub fn of(samples: impl Iterator<Item = f32>) -> Self {
        let mut sorted: Vec<f32> = samples.collect();
        sorted.sort_unstable_by(f32::total_cmp);
        let mut seen = 0;
        let steps = sorted.chunk_by(|a, b| a == b).map(|same| {
            seen += same.len();
            (f64::from(same[0]), 1.0 - seen as f64 / sorted.len() as f64)
        });
        Self(steps.collect())
    }

    /// A histogram in Prometheus pages, summed over them. Its values are the buckets' upper bounds.
    pub fn of_histogram(pages: &str, name: &str) -> Self {
        let prefix = format!("{name}_bucket{{le=\"");
        let bucket = |line: &str| {
            let (bound, count) = line.strip_prefix(&prefix)?.split_once("\"} ")?;
            Some((bound.parse::<f64>().ok()?, count.parse::<f64>().ok()?))
        };
        let mut buckets: Vec<_> = pages.lines().filter_map(bucket).collect();
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let sums =
            buckets.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|it| it.1).sum()));
        let sums: Vec<(f64, f64)> = sums.collect();
        let total = sums.last().map_or(0.0, |all| all.1);
        Self(
            sums.into_iter()
                .filter(|_| total > 0.0)
                .map(|(bound, count)| (bound, 1.0 - count / total))
                .collect(),
        )
    }

    pub fn p99(&self) -> Option<f64> {
        self.0.iter().find(|(_, above)| *above <= 0.01 + 1e-12).map(|(value, _)| *value)
    }

    pub fn share_above_zero(&self) -> f64 {
        self.0.first().map_or(0.0, |&(least, above)| if least == 0.0 { above } else { 1.0 })
    }
}

/// Samples in blocks. Those of one block may depend on each other, as the ticks of one collision do.
pub struct Blocks {
    /// Each sample and its block, greatest first.
    samples: Vec<(f32, usize)>,
    sizes: Vec<usize>,
}

impl Blocks {
    pub fn new(blocks: impl Iterator<Item = Vec<f32>>) -> Self {
        let (mut samples, mut sizes) = (Vec::new(), Vec::new());
        for block in blocks {
            samples.extend(block.iter().map(|sample| (*sample, sizes.len())));
            sizes.push(block.len());
        }
        samples.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        Self { samples, sizes }
    }

    pub fn tail(&self) -> Tail {
        Tail::of(self.samples.iter().map(|(sample, _)| *sample))
    }

    /// The 99th percentile of as many blocks, drawn with replacement.
    fn resampled_p99(&self, random: &mut Pcg64) -> f64 {
        let mut times = vec![0; self.sizes.len()];
        (0..times.len()).for_each(|_| times[random.random_range(0..self.sizes.len())] += 1);
        let total: usize = times.iter().zip(&self.sizes).map(|(times, size)| times * size).sum();
        let mut above = 0;
        let found = self.samples.iter().find(|(_, block)| {
            above += times[*block];
            above > total / 100
        });
        found.map_or(f64::NAN, |(sample, _)| f64::from(*sample))
    }

    /// The 90% interval of this p99 less the baseline's, by the block bootstrap. If it lies within a margin, two
    /// one-sided tests at 5% both reject a difference as large as that margin.
    pub fn p99_beyond(&self, baseline: &Self) -> [f64; 2] {
        let mut random = Pcg64::seed_from_u64(0);
        let mut differences: Vec<f64> = (0..RESAMPLES)
            .map(|_| self.resampled_p99(&mut random) - baseline.resampled_p99(&mut random))
            .collect();
        differences.sort_by(f64::total_cmp);
        [differences[RESAMPLES / 20], differences[RESAMPLES - 1 - RESAMPLES / 20]]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_holds_a_known_shift_and_widens_when_samples_depend_on_each_other() {
        let mut random = Pcg64::seed_from_u64(1);
        let mut blocks = |shift: f32, copies: usize| {
            let mut block =
                |_| (0..50 / copies).flat_map(|_| vec![random.random::<f32>() + shift; copies]).collect();
            Blocks::new((0..200).map(&mut block))
        };
        let (baseline, shifted, clumped) = (blocks(0.0, 1), blocks(0.05, 1), blocks(0.0, 50));
        let [low, high] = shifted.p99_beyond(&baseline);
        assert!(0.045 < low && low < high && high < 0.055, "{low} {high}");
        let [wide_low, wide_high] = clumped.p99_beyond(&baseline);
        assert!(wide_high - wide_low > 2.0 * (high - low));
    }

    #[test]
    fn histograms_of_several_processes_are_added() {
        let page = |low, all| {
            format!(
                "t_bucket{{le=\"0.5\"}} {low}\nt_bucket{{le=\"2\"}} {all}\nt_bucket{{le=\"+Inf\"}} {all}\n"
            )
        };
        let tail = Tail::of_histogram(&(page(1, 4) + &page(5, 4 + 4)), "t");
        assert_eq!((tail.0[0], tail.p99()), ((0.5, 0.5), Some(2.0)));
    }
}
