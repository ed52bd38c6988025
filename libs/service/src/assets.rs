//! Web pages that are compiled into the program.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::routing::get;

/// A file's name and its text.
pub type Asset = (&'static str, &'static str);

/// Embeds files from a directory of the calling crate.
#[macro_export]
macro_rules! assets {
    ($directory:literal, [$($name:literal),* $(,)?]) => {
        &[$(($name, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $directory, "/", $name)))),*]
    };
}

/// Serves each file under `prefix`, which ends in a slash, and `index.html` at `prefix` itself.
pub fn asset_routes<S: Clone + Send + Sync + 'static>(prefix: &str, assets: &[Asset]) -> Router<S> {
    assets.iter().fold(Router::new(), |router, &(name, text)| {
        let headers = [
            (CONTENT_TYPE, content_type(name)),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // Names carry no version, so a cached module could meet others from a later build.
            (CACHE_CONTROL, "no-cache"),
        ];
        let path = if name == "index.html" { "" } else { name };
        router.route(&format!("{prefix}{path}"), get(async move || (headers, text)))
    })
}

fn content_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
