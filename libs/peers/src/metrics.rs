//! Metrics that are resolved once, so that the tick path looks up no label.

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry};

/// Registers metrics whose names are constants of the program.
pub struct MetricSet<'r>(pub &'r Registry);

impl MetricSet<'_> {
    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.register(IntCounter::new(name, help))
    }

    pub fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.register(IntGauge::new(name, help))
    }

    pub fn histogram(&self, name: &str, help: &str, buckets: &[f64]) -> Histogram {
        self.register(Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets.to_vec())))
    }

    pub fn counters(&self, name: &str, help: &str, label: &str) -> IntCounterVec {
        self.register(IntCounterVec::new(Opts::new(name, help), &[label]))
    }

    pub fn drops(&self, name: &str) -> Drops {
        Drops(self.counters(name, "Datagrams and messages that were discarded", "reason"))
    }

    pub fn register<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect("the name is a valid constant");
        self.0.register(Box::new(metric.clone())).expect("each name is registered once");
        metric
    }
}

/// A counter for each reason to discard something.
#[derive(Clone)]
pub struct Drops(IntCounterVec);

impl Drops {
    pub fn reason(&self, reason: &str) -> IntCounter {
        self.0.with_label_values(&[reason])
    }

    /// Publishes running totals that are kept elsewhere, with `prefix` before each reason.
    pub fn follow(&self, prefix: &str, totals: impl IntoIterator<Item = (&'static str, u64)>) {
        for (reason, total) in totals {
            let counter = self.reason(&format!("{prefix}{reason}"));
            counter.inc_by(total.saturating_sub(counter.get()));
        }
    }
}
