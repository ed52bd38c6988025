//! Loading the content of a container before the player goes there, and telling the mesh when that is done.

use std::collections::{BTreeMap, BTreeSet};

use nebula_transport::Delivery;
use nebula_wire::{ContainerRef, InstancePreparation, Message, PortalWarm};

use super::Client;
use crate::Event;
use crate::event::Handler;

/// Far more than a gateway has under way for one client.
const MAX_REQUESTS: usize = 64;

#[derive(Default)]
pub(super) struct Content {
    /// Whether each container that the game was asked for has loaded. None until the game says.
    loads: BTreeMap<ContainerRef, Option<bool>>,
    requests: Vec<InstancePreparation>,
    /// The ids and generations of the links that have been answered.
    warm: BTreeSet<(u64, u32)>,
    pub is_stirred: bool,
}

impl Content {
    pub fn add_request(&mut self, request: InstancePreparation) {
        // What failed for an earlier request gets another try.
        self.loads.retain(|container, load| *container != request.destination || *load != Some(false));
        self.requests.drain(..self.requests.len().saturating_sub(MAX_REQUESTS - 1));
        self.requests.push(request);
        self.is_stirred = true;
    }
}

impl Client {
    /// Answers an [`Event::Prepare`], when [`crate::Config::loads_content`] is set. A failure refuses a scripted move,
    /// and keeps a portal shut until a later success.
    pub fn content_loaded(&mut self, container: ContainerRef, success: bool) {
        self.content.loads.entry(container).and_modify(|load| *load = Some(success));
        self.content.is_stirred = true;
    }

    pub(super) fn tend_content(&mut self, on_event: &mut Handler) {
        if !std::mem::take(&mut self.content.is_stirred) {
            return;
        }
        let (Content { loads, requests, warm, .. }, view) = (&mut self.content, &self.view);
        loads.retain(|container, _| view.container(*container).is_some());
        let mut load = |container: ContainerRef| {
            let row = view.container(container)?;
            *loads.entry(container).or_insert_with(|| {
                on_event(Event::Prepare { container, row });
                (!self.config.loads_content).then_some(true)
            })
        };

        let mut answers = Vec::new();
        requests.retain(|request| {
            let outcome = load(request.destination);
            answers.extend(
                outcome.map(|success| {
                    Message::InstanceReady(InstancePreparation { success, ..request.clone() })
                }),
            );
            outcome.is_none()
        });
        let answered = std::mem::take(warm);
        for (link, containers) in view.memberships() {
            let (link_id, generation) = (link.link_id, link.generation);
            // Counted rather than searched, so that the game is asked for all of them at once.
            if containers.iter().filter(|container| load(**container) != Some(true)).count() == 0 {
                warm.insert((link_id, generation));
                let is_news = !answered.contains(&(link_id, generation));
                answers.extend(is_news.then_some(Message::PortalWarm(PortalWarm {
                    link_id,
                    generation,
                    client_id: 0,
                })));
            }
        }
        answers.iter().for_each(|answer| self.send(Delivery::Reliable, answer));
    }
}
