use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// Calls `stop` at the first SIGINT or SIGTERM, and ends the process at the second. Must be called within a
/// tokio runtime.
pub fn on_stop_signal(stop: impl FnOnce() + Send + 'static) -> Result<()> {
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
                Some(stop) => stop(),
                None => std::process::exit(128 + kind.as_raw_value()),
            }
        }
    });
    Ok(())
}
