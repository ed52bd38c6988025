use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// SIGTERM: hand the work to others first.
    Drain,
    /// SIGINT: there are no others to wait for.
    Now,
}

/// Calls `stop` at the first SIGINT or SIGTERM, and ends the process at the second. Must be called within a
/// tokio runtime.
pub fn on_stop_signal(stop: impl FnOnce(Stop) + Send + 'static) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    tokio::spawn(async move {
        let mut stop = Some(stop);
        loop {
            let kind = tokio::select! {
                _ = interrupt.recv() => SignalKind::interrupt(),
                _ = terminate.recv() => SignalKind::terminate(),
            };
            match stop.take() {
                Some(stop) => stop(if kind == SignalKind::interrupt() { Stop::Now } else { Stop::Drain }),
                None => std::process::exit(128 + kind.as_raw_value()),
            }
        }
    });
    Ok(())
}
