//! The arena, played through the test harness.

mod dungeon;
mod fighting;
mod predicting;
mod station;
mod support;
mod walking;

use std::path::Path;

#[test]
fn the_game_is_written_as_if_there_were_one_server() {
    fn check(path: &Path) -> usize {
        if path.is_dir() {
            return path.read_dir().unwrap().map(|entry| check(&entry.unwrap().path())).sum();
        }
        let source = std::fs::read_to_string(path).unwrap().to_lowercase();
        for word in ["worker", "ghost", "epoch", "handover", "authority"] {
            assert!(!source.contains(word), "{} mentions {word:?}", path.display());
        }
        1
    }
    assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")) > 10);
}
