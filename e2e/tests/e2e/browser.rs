//! The JavaScript client and the pages, in Node and in Chromium. The scripts are in `e2e/browser`.

mod codec;
mod dashboard;
mod movement;
mod play;
mod signalling;

use nebula_e2e::{Run, node};

/// Runs a script that reads `vectors` from its standard input.
#[track_caller]
fn check(script: &str, vectors: &serde_json::Value) {
    if let Err(output) = node(script).attempt_with(&vectors.to_string()) {
        panic!("{script} failed:\n{output}");
    }
}
