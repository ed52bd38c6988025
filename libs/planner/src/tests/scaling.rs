use std::time::{Duration, Instant};

use super::Pool;
use crate::{Autoscaler, Decision, Limit, Policy, Step};

const POLICY: Policy =
    Policy { min_workers: 1, max_workers: 8, target_ms: 12.0, scale_in_after: Duration::from_secs(60) };

#[allow(clippy::disallowed_methods, reason = "an `Instant` can only come from the clock")]
fn start() -> Instant {
    Instant::now()
}

fn decide(pool: &mut Pool, policy: Policy, workers: usize) -> Decision {
    pool.problem.workers[0].overloaded = true;
    Autoscaler::default().decide(start(), &policy, &pool.planner(), workers, true)
}

#[test]
fn a_split_asks_for_every_worker_it_needs_at_once() {
    let mut pool = Pool::row(&[4.0; 8], &[0; 8], 1);
    assert_eq!(
        decide(&mut pool, POLICY, 1),
        Decision { step: Some(Step::Split { workers: 4 }), limit: None }
    );
    let capped = decide(&mut pool, Policy { max_workers: 2, ..POLICY }, 1);
    assert_eq!(capped, Decision { step: Some(Step::Split { workers: 2 }), limit: Some(Limit::MaxWorkers) });
}

#[test]
fn room_on_another_worker_is_used_before_a_new_one() {
    let mut pool = Pool::row(&[7.0, 7.0, 1.0], &[0, 0, 1], 2);
    assert_eq!(decide(&mut pool, POLICY, 2).step, Some(Step::Rebalance));
    assert_eq!(pool.place(2, POLICY.balance()).loads_ms, [7.0, 8.0]);
}

#[test]
fn what_cannot_be_divided_is_named_and_adds_nothing() {
    let blocked = |limit| Decision { step: None, limit: Some(limit) };
    let mut pool = Pool::row(&[0.1, 20.0, 0.1], &[0; 3], 1);
    assert_eq!(decide(&mut pool, POLICY, 1), blocked(Limit::Indivisible(1)));

    let mut pool = Pool::row(&[9.0, 8.0], &[0; 2], 1);
    pool.problem.containers.iter_mut().for_each(|placement| placement.hold = true);
    assert_eq!(decide(&mut pool, POLICY, 1), blocked(Limit::Held(0)));
    pool.problem.containers.iter_mut().for_each(|placement| placement.group = Some(1));
    assert_eq!(decide(&mut pool, POLICY, 1), blocked(Limit::Cohesion(0)));
}

#[test]
fn one_giant_does_not_hide_another_overload() {
    let mut pool = Pool::row(&[40.0, 7.0, 7.0], &[0, 1, 1], 2);
    pool.problem.workers[1].overloaded = true;
    let expected = Decision { step: Some(Step::Split { workers: 3 }), limit: Some(Limit::Indivisible(0)) };
    assert_eq!(decide(&mut pool, POLICY, 2), expected);
}

#[test]
fn a_merge_waits_and_starts_over_when_the_data_cannot_be_trusted() {
    let pool = Pool::row(&[2.0; 4], &[0, 1, 2, 3], 4);
    let (mut scaler, start) = (Autoscaler::default(), start());
    let mut at = |seconds, trusted| {
        scaler.decide(start + Duration::from_secs(seconds), &POLICY, &pool.planner(), 4, trusted).step
    };
    assert_eq!([at(0, true), at(59, true), at(60, false), at(61, true), at(120, true)], [None; 5]);
    assert_eq!(at(121, true), Some(Step::Merge { workers: 2, peak_ms: 4.0 }));
}

#[test]
fn a_merge_that_would_come_near_the_target_never_happens() {
    let pool = Pool::row(&[4.0, 4.0], &[0, 1], 2);
    let policy = Policy { scale_in_after: Duration::ZERO, ..POLICY };
    assert_eq!(Autoscaler::default().decide(start(), &policy, &pool.planner(), 2, true), Decision::default());
}
