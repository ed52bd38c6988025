//! The arena, played in Chromium.

use nebula_e2e::dev::Dev;
use nebula_e2e::{Run, node};
use tempfile::TempDir;

#[test]
fn a_player_keeps_one_pawn_through_seams_failures_and_drains() {
    let mesh = Dev::start_in(TempDir::new().unwrap(), |dev| {
        dev.args(["--gateways=2", "--bots=6", "--require-encryption"]).env("ARENA_NPCS", "2");
        // The kernel may give its datagrams to a thread that does not serve browsers.
        dev.env("NEBULA_GATEWAY_THREADS", if cfg!(target_os = "linux") { "3" } else { "1" });
    });
    mesh.settled(2, 1);
    node("play.js").arg(mesh.data_dir()).succeeds();
}
