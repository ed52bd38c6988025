//! Outside calls. The worker that an entity was on makes the call, and the response follows the entity.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use nebula_wire::Now;

use super::letters::{Enclosure, Letter};
use super::{Done, Mail, Worker};
use crate::sdk::Packed;
use crate::sdk::backend::failed_response;
use crate::stage::Whereabouts;

const MAX_UNDER_WAY: usize = 1024;

/// One outside call. Run it for [`Task::timeout`] at most, and give the result to [`Worker::finish_job`].
pub struct Task {
    pub timeout: Duration,
    call: Pin<Box<dyn Future<Output = Vec<u8>> + Send>>,
    to: Whereabouts,
    id: u64,
    /// It counts as under way for as long as this lives.
    ticket: Arc<()>,
}

impl Future for Task {
    type Output = Done;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Done> {
        let polled = catch_unwind(AssertUnwindSafe(|| self.call.as_mut().poll(cx)));
        polled.unwrap_or_else(|_| Poll::Ready(failed_response("the service panicked"))).map(|response| {
            let (to, id, ticket) = (self.to, self.id, self.ticket.clone());
            Done(Box::new(move |worker| {
                worker.post.push(Mail::Response { to, id, response });
                drop(ticket);
            }))
        })
    }
}

#[derive(Default)]
pub(crate) struct Requests {
    unstarted: VecDeque<Task>,
    tickets: Arc<()>,
}

impl Requests {
    pub fn under_way(&self) -> usize {
        Arc::strong_count(&self.tickets) - 1
    }
}

impl Worker {
    pub fn poll_task(&mut self) -> Option<Task> {
        self.requests.unstarted.pop_front()
    }

    pub(super) fn start_request(&mut self, now: Now, to: Whereabouts, id: u64, call: Packed) {
        if self.requests.under_way() >= MAX_UNDER_WAY {
            return self.respond(now, to, id, failed_response("too many requests are under way"));
        }
        let (timeout, service) = &self.game.backend.services[&(call.behavior, call.method_hash)];
        let ticket = self.requests.tickets.clone();
        self.requests.unstarted.push_back(Task {
            timeout: *timeout,
            call: service(call.args),
            to,
            id,
            ticket,
        });
    }

    pub(super) fn respond(&mut self, now: Now, to: Whereabouts, id: u64, response: Vec<u8>) {
        self.metrics.responses[usize::from(response[0])].inc();
        let (call, enclosure) =
            (Packed { args: response, ..Packed::default() }, Enclosure::Answer { id, of: 1, is_given: true });
        self.send_letter(now, to, Letter::new(Whereabouts::default(), call, enclosure, None));
    }
}
