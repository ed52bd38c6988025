//! A UDP load balancer on loopback that, like a real one, keeps each flow on the backend it first chose.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nebula_transport::{Outbox, Socket};

struct Flow {
    upstream: Socket,
    /// None loses everything.
    backend: Option<SocketAddr>,
}

struct Table {
    front: Socket,
    backend: SocketAddr,
    flows: BTreeMap<SocketAddr, Flow>,
}

pub struct Balancer {
    pub address: SocketAddr,
    table: Arc<Mutex<Table>>,
}

fn bind() -> Socket {
    Socket::bind(([127, 0, 0, 1], 0).into()).unwrap()
}

impl Balancer {
    pub fn start(backend: SocketAddr) -> Self {
        let front = bind();
        let address = front.local_addr();
        let table = Arc::new(Mutex::new(Table { front, backend, flows: BTreeMap::new() }));
        let weak = Arc::downgrade(&table);
        std::thread::spawn(move || {
            while let Some(table) = weak.upgrade() {
                table.lock().unwrap().forward();
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        Self { address, table }
    }

    pub fn send_new_flows_to(&self, backend: SocketAddr) {
        self.table.lock().unwrap().backend = backend;
    }

    pub fn send_present_flows_to(&self, backend: Option<SocketAddr>) {
        self.table.lock().unwrap().flows.values_mut().for_each(|flow| flow.backend = backend);
    }

    /// As a NAT does when it forgets a mapping.
    pub fn change_source_ports(&self) {
        self.table.lock().unwrap().flows.values_mut().for_each(|flow| flow.upstream = bind());
    }
}

impl Table {
    fn forward(&mut self) {
        let (mut up, mut down) = (Outbox::default(), Outbox::default());
        let from_client = |client, datagram: &[u8]| {
            let flow = self
                .flows
                .entry(client)
                .or_insert_with(|| Flow { upstream: bind(), backend: Some(self.backend) });
            flow.backend.into_iter().for_each(|backend| _ = up.push(backend, datagram));
            flow.upstream.send(&mut up);
        };
        self.front.recv(from_client).unwrap();
        for (client, flow) in &self.flows {
            let from_backend = |backend, datagram: &[u8]| {
                _ = (flow.backend == Some(backend)).then(|| down.push(*client, datagram))
            };
            flow.upstream.recv(from_backend).unwrap();
        }
        self.front.send(&mut down);
    }
}
