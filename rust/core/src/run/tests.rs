//! The runner, and the restart scheduler on top of it.

use std::collections::HashSet;
use std::time::Duration;

use ciborium::cbor;
use proptest::prelude::*;

use super::*;
use crate::evaluation::{Grain, Objective, Outputs, Purpose, Retention, TrialStore, Trials};
use crate::numeric::points::fingerprint;
use crate::numeric::random::{Draw, Rng};
use crate::testing::{cube_data, parse, properties};
use crate::{Cpu, Error, Key, Points, Result};

const N: usize = 3;

/// A rugged bowl whose top is 0, at 0.3 on every axis.
fn bowl(point: &[f64]) -> f64 {
    point.iter().map(|x| -(x - 0.3).powi(2) * (2.0 + (40.0 * x).cos())).sum()
}

/// It raises at the call with this number, counting down.
struct Bowl(usize);

impl Objective<f64> for Bowl {
    fn grain(&self) -> Grain {
        Grain::Point
    }

    fn evaluate(&mut self, rows: &[f64], outputs: &mut Outputs, _: &Cpu) -> Result<()> {
        for row in rows.chunks(N) {
            self.0 = self.0.wrapping_sub(1);
            if self.0 == 0 {
                return Err(Error::invalid("the objective raised"));
            }
            outputs.extend([bowl(row)].into_iter());
        }
        Ok(())
    }
}

/// Workers that finish their trials in a random order.
struct Shuffler {
    out: Vec<(u64, f64)>,
    rng: Rng,
}

impl Pool<f64> for Shuffler {
    fn send(&mut self, first_id: u64, rows: &[f64]) -> Result<()> {
        self.out.extend((first_id..).zip(rows.chunks(N).map(bowl)));
        Ok(())
    }

    fn receive(&mut self, store: &mut TrialStore<f64>, _waits: bool) -> Result<Duration> {
        for _ in 0..self.rng.below(4).min(self.out.len()) {
            let (id, value) = self.out.swap_remove(self.rng.below(self.out.len()));
            store.finish(id, 1, |outputs| {
                outputs.extend([value].into_iter());
                Ok(())
            })?;
        }
        Ok(Duration::ZERO)
    }

    fn abandon(&mut self) -> Result<()> {
        self.out.clear();
        Ok(())
    }
}

fn runner(evaluator: Evaluator<f64>, limits: Limits) -> Runner<f64> {
    let trials = TrialStore::new(
        N,
        1.0,
        Retention { log: true, cache: 1 << 12, details: false, recent: false },
    );
    let mut runner = Runner::new(trials, limits, Cpu::new(1, || Ok(())));
    runner.evaluator = evaluator;
    runner
}

fn local(fails_at: usize) -> Evaluator<f64> {
    Evaluator::Local(Box::new(Bowl(fails_at)))
}

fn at_most(evaluations: u64) -> Limits {
    Limits { max_evals: Some(evaluations), ..Limits::default() }
}

fn portfolio(batch_size: usize, overlap: usize) -> Search<f64> {
    parse(cbor!({
        "space" => cube_data(N), "seed" => 1, "batch_size" => batch_size, "overlap" => overlap,
        "strategy" => { "Portfolio" => { "policy" => { "descents" => { "allowance" => 0.01 } }, "generation" => 16, "batch_size" => batch_size } },
        "patience" => { "evaluations" => 300, "deltas" => 0, "persistence" => 1 },
    }))
}

/// Runs to the end, through any error, and returns why it stopped and the points in order.
fn finish(search: &mut Search<f64>, runner: &mut Runner<f64>) -> (Stop, Points<f64>) {
    let stop =
        std::iter::repeat_with(|| search.advance(runner, false)).find_map(|stop| stop.ok()?);
    (stop.unwrap(), runner.trials.overview().log().population.points)
}

#[test]
fn a_limit_cuts_a_batch_short_and_an_error_loses_nothing() {
    let mut runner = runner(local(4), at_most(7));
    runner.trials.submit(Points::zeros(10, N), Purpose::Proposed);
    assert!(runner.advance().is_err());
    assert_eq!(runner.trials.evaluations(), 3);
    runner.read_clock();
    assert!(runner.advance().unwrap());
    assert_eq!(runner.trials.release().unwrap().0.trials.len(), 7);
    assert_eq!((runner.trials.unfinished(), runner.evaluations_left()), (0, 0));
}

#[test]
fn a_run_that_is_out_of_time_still_evaluates_one_point() {
    let mut runner = runner(local(0), Limits { max_seconds: Some(0.0), ..Limits::default() });
    let (stop, points) = finish(&mut portfolio(4, 1), &mut runner);
    assert_eq!((stop, points.len()), (Stop::MaxSeconds, 1));
}

#[test]
fn the_scheduler_fills_every_batch_and_pays_for_no_point_twice() {
    let (mut search, mut runner) = (portfolio(1, 1), runner(Evaluator::ByHand, Limits::default()));
    (0..20).for_each(|_| assert_eq!(search.ask_by_hand(50, &mut runner).unwrap(), 50));
    let out = runner.trials.pending().population.points;
    assert_eq!(HashSet::<u64>::from_iter(out.rows().map(fingerprint)).len(), 1000);
}

proptest! {
    #![proptest_config(properties())]

    #[test]
    fn neither_the_order_of_workers_nor_an_error_changes_a_run(
        seed: u64,
        batch_size in 1..6_usize,
        overlap in 1..5_usize,
        limits in prop_oneof![
            (1..600_u64).prop_map(at_most),
            Just(Limits::default()),
            Just(Limits { target: Some(-1e-6), ..Limits::default() }),
            Just(Limits { max_generations: Some(9), ..Limits::default() }),
        ],
    ) {
        let run = |evaluator| finish(&mut portfolio(batch_size, overlap), &mut runner(evaluator, limits));
        let workers = Box::new(Shuffler { out: Vec::new(), rng: Key::new(seed).rng() });
        let expected = run(local(0));
        prop_assert_eq!(&run(Evaluator::Workers(workers)), &expected);
        prop_assert_eq!(&run(local(1 + seed as usize % 100)), &expected);
    }

    #[test]
    fn the_scheduler_converges_though_points_are_late_lost_and_cancelled(seed: u64) {
        let (mut search, mut runner) = (portfolio(1, 1), runner(Evaluator::ByHand, at_most(3000)));
        let (mut rng, mut out) = (Key::new(seed).rng(), Vec::<Vec<f64>>::new());
        while search.stop(&runner).is_none() {
            if search.ask_by_hand(1 + rng.below(3), &mut runner).unwrap() > 0 {
                out.extend(runner.trials.newest().chunks(N).map(<[f64]>::to_vec));
            }
            while out.len() > 3 {
                let point = Points::from_genes(out.swap_remove(rng.below(out.len())), N);
                match rng.below(20) {
                    0 => {}
                    1 => prop_assert_eq!(search.cancel(&point, &mut runner), None),
                    _ => {
                        let mut told = Trials::pending(point, Purpose::Given);
                        told.finish(0..1, 1.0, |rows, to| Bowl(0).evaluate(rows, to, &runner.cpu)).1.unwrap();
                        search.tell_by_hand(&mut told, &mut runner).unwrap();
                    }
                }
            }
        }
        prop_assert_eq!(runner.trials.evaluations() as usize + runner.trials.unfinished(), 3000);
        prop_assert!(runner.trials.best().unwrap().1.value > -1e-9);
    }
}
