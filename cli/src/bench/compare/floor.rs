//! The least that the protocol's updates can cost: gathering ready bytes, encrypting them and sending full datagrams.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, ensure};
use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, Nonce, UnboundKey};
use nebula_trace::{MEASURED_TICKS, RADIUS, Workload, cpu_time};
use nebula_transport::{Outbox, Socket};
use nebula_wire::TICK_PERIOD;

const ENTRY_BYTES: usize = 39;
const ENTRIES_A_DATAGRAM: usize = 35;

/// In nanoseconds for each update.
pub fn measure(workload: Workload, seed: u64) -> Result<f64> {
    let positions: Vec<_> = workload.walks(seed).iter().map(|walk| walk.at(0).position).collect();
    let bind = || Socket::bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
    let (server, clients) = (bind()?, (0..workload.clients).map(|_| bind()).collect::<Result<Vec<_>, _>>()?);
    let view = |client: usize| {
        (0..positions.len()).filter(|it| positions[*it].distance(positions[client]) <= RADIUS).collect()
    };
    let views: Vec<Vec<usize>> = (0..workload.clients).map(view).collect();
    let entries: Vec<[u8; ENTRY_BYTES]> = positions.iter().map(|_| rand::random()).collect();
    let key = LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &rand::random::<[u8; 32]>())?);

    let (mut outbox, mut datagram, mut nonce) = (Outbox::default(), Vec::new(), 0u128);

    let (mut spent, mut delivered) = (Duration::ZERO, 0);
    for _ in 0..MEASURED_TICKS {
        spent += cpu_time(|| {
            for (client, view) in clients.iter().zip(&views) {
                for some in view.chunks(ENTRIES_A_DATAGRAM) {
                    datagram.clear();
                    some.iter().for_each(|entity| datagram.extend_from_slice(&entries[*entity]));
                    nonce += 1;
                    let nonce =
                        Nonce::assume_unique_for_key(*nonce.to_le_bytes().first_chunk().expect("it has 16"));
                    key.seal_in_place_append_tag(nonce, Aad::empty(), &mut datagram).expect("it is short");
                    outbox.push(client.local_addr(), &datagram);
                }
            }
            server.send(&mut outbox);
        });
        for client in &clients {
            client.recv(|_, data| delivered += (data.len() - MAX_TAG_LEN) / ENTRY_BYTES)?;
        }
        std::thread::sleep(TICK_PERIOD);
    }
    let due = views.iter().map(Vec::len).sum::<usize>() * MEASURED_TICKS as usize;
    ensure!(delivered == due, "void: the floor delivered {delivered} of {due} updates");
    Ok(spent.as_nanos() as f64 / delivered as f64)
}
