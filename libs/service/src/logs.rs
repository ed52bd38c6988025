use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

/// They warn of each odd packet, so anyone could fill a gateway's log. They are silent unless a filter names them.
const WEBRTC_CRATES: [&str; 4] = ["dimpl", "is", "sctp_proto", "str0m"];

/// Sends logs to standard error: as JSON in a pod, and as text elsewhere. `NEBULA_LOG_FORMAT` (`json` or
/// `text`) overrides that, and `NEBULA_LOG` is the filter. Calls after the first do nothing.
pub fn init_logs() {
    let asked = std::env::var("NEBULA_LOG").unwrap_or_default();
    let mut filter =
        EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse_lossy(&asked);
    for target in WEBRTC_CRATES.into_iter().filter(|target| !asked.contains(&format!("{target}="))) {
        filter = filter.add_directive(format!("{target}=off").parse().expect("it is a directive"));
    }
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
