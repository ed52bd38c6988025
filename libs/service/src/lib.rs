//! What every nebula-mesh process needs: logs, health, metrics, secrets and signals.
//!
//! A worker, a gateway or an operator gets all of it, and its stream to the control plane, from [`Node`].

mod args;
mod assets;
mod cpu;
mod health;
mod listen;
mod logs;
mod node;
mod secrets;
mod signals;

pub use args::{NodeArgs, ServiceArgs, TokenArgs};
pub use assets::{Asset, asset_routes};
pub use cpu::LoopCpu;
pub use health::Health;
pub use listen::bind_tcp;
pub use logs::init_logs;
pub use node::Node;
pub use secrets::watch_secret;
pub use signals::{Stop, on_stop_signal};
