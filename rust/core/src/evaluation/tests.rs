//! The store, against a plain model of it.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::numeric::points::fingerprint;
use crate::testing::{cube, properties};
use crate::{Points, Score};

const KEEP_ALL: Retention = Retention { log: true, cache: 1 << 12, details: true, recent: false };

fn points(xs: &[f64]) -> Points<f64> {
    Points::from_genes(xs.to_vec(), 1)
}

/// Finished trials whose values are their own points.
fn told(xs: &[f64]) -> Trials<f64> {
    let mut trials = Trials::pending(points(xs), Purpose::Given);
    let write = |rows: &[f64], outputs: &mut Outputs| {
        outputs.extend(rows.iter().copied());
        Ok(())
    };
    assert_eq!(trials.finish(0..xs.len(), 1.0, write).0, xs.len());
    trials
}

fn look(store: &mut TrialStore<f64>, xs: &[f64]) -> usize {
    let mut request = store.request(xs.len(), Purpose::Proposed);
    xs.iter().for_each(|&x| _ = request.look(&[x], fingerprint(&[x])));
    request.submit()
}

fn finish(store: &mut TrialStore<f64>, id: u64, value: f64, note: Option<Note>) {
    let write = |outputs: &mut Outputs| {
        outputs.extend([value].into_iter());
        outputs.notes.extend(note.map(|note| (0, note)));
        Ok(())
    };
    store.finish(id, 1, write).unwrap();
}

fn ids(trials: &Trials<f64>) -> Vec<u64> {
    (0..trials.len()).map(|row| trials.id(row)).collect()
}

#[test]
fn a_trial_counts_at_once_and_is_released_in_order() {
    let mut store = TrialStore::new(1, -1.0, KEEP_ALL);
    look(&mut store, &[0.1, 0.2]);
    look(&mut store, &[0.3]);
    finish(&mut store, 2, 5.0, None);
    finish(&mut store, 1, 7.0, None);
    let seen = store.overview();
    assert_eq!(
        (seen.counts.evaluations, ids(&seen.best), ids(&seen.log())),
        (2, vec![2], vec![1, 2])
    );
    assert!(!store.can_release() && store.best().is_none());
    assert_eq!(store.cache().get(fingerprint(&[0.3])), None);

    finish(&mut store, 0, 9.0, None);
    let (first, _) = store.release().unwrap();
    assert_eq!(first.trials.population.scores, [-9.0, -7.0].map(Score::new));
    assert_eq!((store.released(), store.evaluations()), (2, 3));
    assert_eq!(ids(&seen.log()), [1, 2], "an overview changed after it was taken");
}

#[test]
fn failures_nans_and_broken_constraints_are_told_apart() {
    let mut store = TrialStore::new(1, 1.0, KEEP_ALL);
    look(&mut store, &[0.1, 0.2, 0.3, 0.4]);
    let details = |inequalities: &[f64], equalities: &[f64]| {
        let (inequalities, equalities) = (inequalities.to_vec(), equalities.to_vec());
        Some(Note::Details(Details { inequalities, equalities, ..Details::default() }))
    };
    finish(&mut store, 0, 9.0, Some(Note::Failed));
    finish(&mut store, 1, f64::NAN, None);
    finish(&mut store, 2, 8.0, details(&[-5.0, 2.0], &[-1.000_001]));
    finish(&mut store, 3, 1.0, details(&[-5.0], &[9e-7]));
    store.release();
    let seen = store.overview();
    assert_eq!(seen.counts, Counts { evaluations: 4, failures: 1, nans: 1, infeasible: 1 });
    assert_eq!(seen.best.details_of(0).unwrap().inequalities, [-5.0]);
    assert!((seen.log().population.scores[2].violation - 3.0).abs() < 1e-12);
}

#[test]
fn a_rounded_point_stands_for_the_one_asked_and_a_nearby_one_does_not() {
    let asked = [0.123_456_789_012_345_6, 0.987_654_321_098_765_4, 0.555_555_555_555_555_6];
    let mut store = TrialStore::new(1, 1.0, KEEP_ALL);
    look(&mut store, &asked);
    let mut trials = told(&[0.556, asked[0] + 1e-4, f64::from(asked[1] as f32), 0.1]);
    store.tell(&mut trials, &cube(1));
    assert_eq!(ids(&trials), [2, 3, 1, 4]);
    assert_eq!(store.cache().get(fingerprint(&asked[2..])), Some(Score::new(0.556)));
    assert_eq!(store.pending().population.points, points(&asked[..1]));
}

#[test]
fn a_point_that_never_comes_back_is_asked_again_and_then_given_up() {
    let (mut store, mut handed_out) = (TrialStore::new(1, 1.0, KEEP_ALL), 0);
    for step in 0..200 {
        handed_out += look(&mut store, &[0.999]);
        let other = [f64::from(step) / 256.0];
        look(&mut store, &other);
        store.tell(&mut told(&other), &cube(1));
    }
    assert_eq!((handed_out, store.unfinished(), store.open_batches()), (3, 3, 0));
    assert!(store.cache().get(fingerprint(&[0.999])).is_some_and(|score| score.value.is_nan()));
    store.tell(&mut told(&[0.999]), &cube(1));
    assert_eq!(store.cache().get(fingerprint(&[0.999])), Some(Score::new(0.999)));
}

#[test]
fn recovered_trials_finish_when_they_are_asked_again_and_none_is_lost() {
    let mut store = TrialStore::new(1, 1.0, KEEP_ALL);
    store.recover(&Trials { listed_ids: vec![1, 0, 7], ..told(&[0.2, 0.1, 0.8]) });
    look(&mut store, &[0.1, 0.2]);
    assert!(store.can_release() && store.is_recovering());
    store.release();
    store.adopt_recovered(u64::MAX);
    assert_eq!(store.overview().log().population.points, points(&[0.1, 0.2, 0.8]));
}

#[derive(Clone, Debug)]
enum Action {
    Ask(Vec<u8>),
    Tell(Vec<u8>),
    Cancel(Vec<u8>),
}

/// Few distinct points, so that copies, unasked points and whole batches all come up.
fn action() -> impl Strategy<Value = Action> {
    let some = || prop::collection::vec(0..12_u8, 1..5);
    prop_oneof![
        some().prop_map(Action::Ask),
        some().prop_map(Action::Tell),
        some().prop_map(Action::Cancel)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, ..properties() })]

    #[test]
    fn ask_tell_and_cancel_agree_with_a_plain_model_in_any_order(
        actions in prop::collection::vec(action(), 1..60),
        is_cached: bool,
    ) {
        let retention = Retention { cache: if is_cached { 64 } else { 0 }, ..KEEP_ALL };
        let mut store = TrialStore::new(1, 1.0, retention);
        let (mut pending, mut evaluated) = (BTreeMap::<u8, usize>::new(), Vec::<u8>::new());
        let floats = |xs: &[u8]| Vec::from_iter(xs.iter().map(|&x| f64::from(x) / 16.0));
        let bytes = |xs: &[f64]| Vec::from_iter(xs.iter().map(|&x| (16.0 * x) as u8));
        for action in actions {
            match action {
                Action::Ask(xs) => {
                    let asked = match is_cached {
                        true if look(&mut store, &floats(&xs)) == 0 => Vec::new(),
                        true => bytes(store.newest()),
                        false => {
                            store.submit(points(&floats(&xs)), Purpose::Proposed);
                            xs
                        }
                    };
                    prop_assert!(!is_cached || asked.iter().all(|x| !evaluated.contains(x)));
                    asked.iter().for_each(|&x| *pending.entry(x).or_default() += 1);
                }
                Action::Tell(xs) => {
                    store.tell(&mut told(&floats(&xs)), &cube(1));
                    xs.iter().for_each(|x| _ = pending.get_mut(x).map(|n| *n = n.saturating_sub(1)));
                    evaluated.extend(xs);
                }
                Action::Cancel(xs) => {
                    let copies = |x: &u8| xs.iter().filter(|&other| other == x).count();
                    let is_valid = xs.iter().all(|x| pending.get(x).is_some_and(|&n| n >= copies(x)));
                    prop_assert_eq!(store.cancel(&points(&floats(&xs)), &cube(1)).is_none(), is_valid);
                    xs.iter().filter(|_| is_valid).for_each(|x| _ = pending.get_mut(x).map(|n| *n -= 1));
                }
            }
            let (seen, out) = (store.overview(), store.pending());
            let mut left = bytes(out.population.points.genes());
            left.sort_unstable();
            prop_assert_eq!(left, Vec::from_iter(pending.iter().flat_map(|(&x, &n)| vec![x; n])));
            prop_assert_eq!(store.unfinished(), out.len());
            prop_assert!(ids(&out).is_sorted());
            let (log, mut finished) = (seen.log(), Trials::new(1));
            finished.extend_where(&log, Tag::is_finished);
            prop_assert_eq!(&bytes(finished.population.points.genes()), &evaluated);
            prop_assert_eq!(seen.counts.evaluations as usize, evaluated.len());
            prop_assert_eq!(bytes(seen.best.population.points.genes()).pop(), evaluated.iter().copied().max());
            let distinct = BTreeSet::from_iter([ids(&log), ids(&out)].concat());
            prop_assert_eq!(distinct.len(), log.len() + out.len());
            for point in floats(&evaluated).iter().filter(|_| is_cached) {
                prop_assert_eq!(store.cache().get(fingerprint(&[*point])), Some(Score::new(*point)));
            }
        }
    }
}
