//! The peer, on the system's allocator.

fn main() -> bevy::prelude::Result {
    nebula_bench_peer::run()
}
