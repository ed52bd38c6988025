//! How much processor time a loop's own thread takes. Beside its wall time, that tells working from waiting.

use std::time::Duration;

use prometheus::{Counter, Registry};
use rustix::time::{ClockId, clock_gettime};

pub struct LoopCpu(Counter);

impl LoopCpu {
    pub fn register(name: &str, registry: &Registry) -> prometheus::Result<Self> {
        let counter = Counter::new(name, "Processor time of the thread that runs the loop")?;
        registry.register(Box::new(counter.clone()))?;
        Ok(Self(counter))
    }

    /// Must be called on the loop's thread.
    pub fn update(&self) {
        let spent = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        self.0.inc_by((spent.as_secs_f64() - self.0.get()).max(0.0));
    }
}
