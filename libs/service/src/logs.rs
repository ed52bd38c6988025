use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// Sends logs to standard error: as JSON in a pod, and as text elsewhere. `NEBULA_LOG_FORMAT` (`json` or
/// `text`) overrides that, and `NEBULA_LOG` is the filter. Calls after the first do nothing.
pub fn init_logs() {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("NEBULA_LOG")
        .from_env_lossy();
    let json = match std::env::var("NEBULA_LOG_FORMAT") {
        Ok(format) => format == "json",
        Err(_) => std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
    };
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).log_internal_errors(false);
    if json {
        logs.json().flatten_event(true).with_span_list(false).try_init().ok();
    } else {
        logs.with_target(false).with_ansi(stderr().is_terminal()).try_init().ok();
    }
}
