//! Measures the objective's terms by group testing and, if they are few, optimizes them for free.
//!
//! It flips random sets of bits. Where the polynomial mispredicts one, bisection narrows it to a
//! missing term. The size of set that fails half the time tells how many terms are left, and the
//! survey goes on only while that is affordable, so an objective with many costs little.

use std::collections::VecDeque;
use std::task::Poll;

use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::annealing::reheating::Reheating;
use crate::evaluation::Request;
use crate::numeric::bits;
use crate::numeric::points::fingerprint;
use crate::numeric::random::{BernoulliTrials, Draw, Rng};
use crate::problems::Clauses;
use crate::surrogates::polynomial::Polynomial;
use crate::{Gene, Score, Space, packed};

/// The survey may cost this many evaluations a variable, plus a fifth of what the rest has spent.
const ALLOWANCE: f64 = 50.0;
/// It is abandoned at this many terms a variable.
const MAX_TERMS: usize = 100;
/// The polynomial is trusted once the sets that it predicts have these log-odds of holding a bit.
const TRUSTED: f64 = 3.0;
/// Deltas on the polynomial for each evaluation that the survey took, and for each since.
const DELTAS_EARNED: [u64; 2] = [1000, 50];

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum WalshSurrogate {
    #[default]
    Waiting,
    Working(Box<Survey>),
    Abandoned,
}

impl WalshSurrogate {
    pub fn wants_a_base(&self) -> bool {
        matches!(self, Self::Waiting)
    }

    pub fn start_at(&mut self, base: &[u64], space: &Space) {
        let variables = space.variables;
        *self = Self::Working(Box::new(Survey {
            base: base.to_vec(),
            variables,
            unmeasured: (0..variables as u32).collect(),
            polynomial: Polynomial::new(variables),
            // As if there were one pair a variable.
            log_odds: 0.5 * (0.7 / variables as f64).ln(),
            order: 2.0,
            ..Survey::default()
        }));
    }

    /// Adds to the batch. Returns the best point that the polynomial led to, if one came back.
    pub fn advance<G: Gene>(
        &mut self,
        request: &mut Request<G>,
        rng: &mut Rng,
    ) -> Option<(Vec<u64>, Score)> {
        let Self::Working(survey) = self else { return None };
        let before = request.asked();
        survey.batches += request.room() as u64;
        survey.advance(request, rng);
        survey.spent += (request.asked() - before) as u64;
        let lead = survey.lead.take();
        if survey.is_hopeless || survey.polynomial.len() > MAX_TERMS * survey.variables {
            *self = Self::Abandoned;
        }
        lead
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Origin {
    /// Drawn with these log-odds.
    Random(f64),
    /// Guessed from known terms, by the rule with this index.
    Guess(usize),
    /// An optimum of the polynomial.
    Optimum,
    /// Looked at before.
    Again,
}

/// A set of flips under test. `kept` with `set[..high]` is mispredicted, and with fewer than `low`
/// of `set` it is not; `high` is `None` until the whole set has been seen to be.
#[derive(Clone, Serialize, Deserialize)]
struct GroupTest {
    origin: Origin,
    set: Vec<u32>,
    kept: Vec<u32>,
    low: usize,
    high: Option<usize>,
    /// The size of the polynomial when that was last known to hold.
    terms: usize,
}

impl GroupTest {
    fn new(origin: Origin, set: Vec<u32>) -> Self {
        Self { origin, set, kept: Vec::new(), low: 0, high: None, terms: 0 }
    }
}

/// The prefix to try next. What is kept may be the whole term, so that is looked at first.
fn middle(low: usize, high: usize) -> usize {
    if low == 0 { 0 } else { (low + high) / 2 }
}

/// The prefixes that may be tried `depth` steps after the next.
fn middles(low: usize, high: usize, depth: usize) -> Vec<usize> {
    let next = middle(low, high);
    match depth {
        _ if low >= high => Vec::new(),
        0 => vec![next],
        _ => [middles(low, next, depth - 1), middles(next + 1, high, depth - 1)].concat(),
    }
}

/// Sets that known terms suggest, tried for as long as enough of them turn out to be terms.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Guesses {
    queue: VecDeque<Vec<u32>>,
    tries: u64,
    hits: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Survey {
    #[serde(with = "packed")]
    base: Vec<u64>,
    variables: usize,
    base_value: f64,
    /// The variables whose single flips are not yet in the polynomial.
    unmeasured: Vec<u32>,
    polynomial: Polynomial,
    /// The largest value seen and the sum of the single flips' changes, both in size.
    scales: [f64; 2],
    probes: VecDeque<GroupTest>,
    /// Pairs with a common partner, and sets all of whose parts are terms.
    guesses: [Guesses; 2],
    log_odds: f64,
    /// A running mean of the size of the terms that bisection finds.
    order: f64,
    /// Evaluations since the survey began: its own, and all.
    spent: u64,
    batches: u64,
    solver: Option<Solver>,
    lead: Option<(Vec<u64>, Score)>,
    is_hopeless: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Solver {
    landscape: Clauses,
    search: Reheating,
    best: f64,
    started_at: u64,
}

impl Survey {
    fn advance<G: Gene>(&mut self, request: &mut Request<G>, rng: &mut Rng) {
        if !self.measure_singles(request) {
            return;
        }
        let mut index = 0;
        while request.room() > 0 && !self.is_hopeless {
            let Some(mut probe) = self.probes.remove(index).or_else(|| self.next_probe(rng)) else {
                break;
            };
            if self.pursue(&mut probe, request, rng).is_pending() {
                self.probes.insert(index, probe);
                index += 1;
            }
        }
        // Room to spare goes to the next steps of each bisection, whichever way it will go.
        for depth in 1..7 {
            for GroupTest { set, kept, low, high, .. } in &self.probes {
                if request.room() == 0 {
                    return;
                }
                for middle in high.map_or(Vec::new(), |high| middles(*low, high, depth)) {
                    let point =
                        self.point(&self.polynomial.mask(kept.iter().chain(&set[..middle])));
                    request.look(bytemuck::cast_slice(&point), fingerprint(&point));
                }
            }
        }
    }

    /// Returns whether all are in.
    fn measure_singles<G: Gene>(&mut self, request: &mut Request<G>) -> bool {
        if self.unmeasured.is_empty() {
            return true;
        }
        let Poll::Ready(base_value) = self.value(&self.polynomial.mask([]), request) else {
            return false;
        };
        self.base_value = base_value;
        let mut index = self.unmeasured.len();
        while index > 0 && request.room() > 0 {
            index -= 1;
            let variable = self.unmeasured[index];
            if let Poll::Ready(value) = self.value(&self.polynomial.mask([&variable]), request) {
                self.polynomial.add(vec![variable], value - base_value);
                self.scales[1] += (value - base_value).abs();
                self.unmeasured.swap_remove(index);
            }
        }
        self.unmeasured.is_empty()
    }

    fn point(&self, flips: &[u64]) -> Vec<u64> {
        self.base.iter().zip(flips).map(|(base, flips)| base ^ flips).collect()
    }

    fn value<G: Gene>(&mut self, flips: &[u64], request: &mut Request<G>) -> Poll<f64> {
        let point = self.point(flips);
        let Some(score) = request.look(bytemuck::cast_slice(&point), fingerprint(&point)) else {
            return Poll::Pending;
        };
        self.is_hopeless |= !score.is_valid() || score.value.abs() > 1e290;
        self.scales[0] = self.scales[0].max(score.value.abs());
        if self.is_hopeless { Poll::Pending } else { Poll::Ready(score.value) }
    }

    /// The rounding that a prediction may carry.
    fn tolerance(&self) -> f64 {
        let rounding = 64.0 * f64::EPSILON * self.polynomial.len() as f64 * self.scales[0];
        rounding.max(1e-8 * self.scales[1] / self.variables as f64)
    }

    /// The measured change from flipping these, if the polynomial mispredicts it.
    fn surprise<G: Gene>(
        &mut self,
        kept: &[u32],
        set: &[u32],
        request: &mut Request<G>,
    ) -> Poll<Option<f64>> {
        let flips = self.polynomial.mask(kept.iter().chain(set));
        let change = std::task::ready!(self.value(&flips, request)) - self.base_value;
        Poll::Ready(
            Some(change)
                .filter(|_| (change - self.polynomial.predict(&flips)).abs() > self.tolerance()),
        )
    }

    /// Finds terms in the probe's set until the set is predicted.
    fn pursue<G: Gene>(
        &mut self,
        probe: &mut GroupTest,
        request: &mut Request<G>,
        rng: &mut Rng,
    ) -> Poll<()> {
        loop {
            let Some(high) = probe.high else {
                let surprise = std::task::ready!(self.surprise(&[], &probe.set, request));
                self.note(probe, surprise.is_some(), request);
                match (surprise, std::mem::replace(&mut probe.origin, Origin::Again)) {
                    (None, _) => return Poll::Ready(()),
                    (Some(change), Origin::Guess(_)) => self.add(probe.set.clone(), change, rng),
                    (Some(_), _) => (probe.low, probe.high) = (1, Some(probe.set.len())),
                }
                continue;
            };
            if probe.low >= high && high > 0 {
                // The shortest surprising prefix ends in a variable of the term.
                probe.kept.push(probe.set[high - 1]);
                (probe.low, probe.high) = (0, Some(high - 1));
                continue;
            }
            if probe.terms != self.polynomial.len() {
                // Another probe may have found the term first.
                probe.terms = self.polynomial.len();
                if let Poll::Ready(None) = self.surprise(&probe.kept, &probe.set[..high], request) {
                    (probe.kept, probe.high) = (Vec::new(), None);
                    continue;
                }
            }
            let middle = middle(probe.low, high);
            match std::task::ready!(self.surprise(&probe.kept, &probe.set[..middle], request)) {
                Some(_) if middle > 0 => probe.high = Some(middle),
                None if high > 0 => probe.low = middle + 1,
                found => {
                    let term = std::mem::take(&mut probe.kept);
                    probe.high = None;
                    let Some(change) = found else { continue };
                    self.order += 0.1 * (term.len() as f64 - self.order);
                    self.add(term, change, rng);
                    if !self.is_affordable(self.terms_left() / 8.0) {
                        return Poll::Ready(());
                    }
                }
            }
            if self.is_hopeless {
                return Poll::Ready(());
            }
        }
    }

    /// Learns from the first look at a probe.
    fn note<G: Gene>(&mut self, probe: &GroupTest, is_surprising: bool, request: &Request<G>) {
        match probe.origin {
            Origin::Random(log_odds) => {
                // Many probes may be out at once; together they must not overshoot.
                let (step, reach) = if is_surprising { (-0.15, -0.6) } else { (0.15, 0.6) };
                if (log_odds + reach - self.log_odds) * step > 0.0 {
                    self.log_odds = (self.log_odds + step).max((1.5 / self.variables as f64).ln());
                }
            }
            Origin::Guess(rule) => self.guesses[rule].hits += u64::from(is_surprising),
            Origin::Optimum => {
                let point = self.point(&self.polynomial.mask(&probe.set));
                self.lead = request.cache().get(fingerprint(&point)).map(|score| (point, score));
            }
            Origin::Again => {}
        }
    }

    fn add(&mut self, mut term: Vec<u32>, change: f64, rng: &mut Rng) {
        term.sort_unstable();
        // A term that surprises a second time shows noise, which no polynomial fits.
        self.is_hopeless |= self.polynomial.contains(&term);
        self.polynomial.add(term.clone(), change);
        (self.solver, self.log_odds) = (None, self.log_odds.min(TRUSTED - 2.0));
        let (polynomial, [pairs, supersets]) = (&self.polynomial, &mut self.guesses);
        if let [a, b] = term[..] {
            for (end, middle) in [(a, b), (b, a)] {
                let others = polynomial.partners(middle).filter(|&other| other != end);
                pairs.queue.extend(others.map(|other| vec![end.min(other), end.max(other)]));
            }
        }
        for other in polynomial.partners(term[rng.below(term.len())]) {
            let Err(place) = term.binary_search(&other) else { continue };
            let superset = [&term[..place], &[other], &term[place..]].concat();
            let without = |skip| [&superset[..skip], &superset[skip + 1..]].concat();
            if (0..superset.len()).all(|skip| polynomial.contains(&without(skip))) {
                supersets.queue.push_back(superset);
            }
        }
        for guesses in &mut self.guesses {
            guesses.queue.truncate(16 * self.variables);
        }
    }

    fn density(&self) -> f64 {
        1.0 / (1.0 + (-self.log_odds).exp())
    }

    /// If half of the sets miss every term left, these number about ln 2 over density^order.
    fn terms_left(&self) -> f64 {
        0.7 / self.density().powf(self.order)
    }

    fn is_affordable(&self, terms: f64) -> bool {
        let each = 2.0 + self.order * (self.density() * self.variables as f64 + 1.0).log2();
        let others = self.batches.saturating_sub(self.spent) as f64;
        let allowance = ALLOWANCE * self.variables as f64 + others / 5.0;
        // The estimate is rough, so the less it overshoots, the more is spent on sharpening it.
        let overshoot = (self.spent as f64 + terms * each) / allowance;
        self.spent as f64 * overshoot <= allowance
    }

    fn next_probe(&mut self, rng: &mut Rng) -> Option<GroupTest> {
        if self.log_odds >= TRUSTED {
            return self.solve(rng);
        }
        if !self.is_affordable(self.terms_left()) {
            return None;
        }
        // Some probes stay random even while guesses succeed: only they tell how much is left.
        let rules = if rng.below(8) == 0 { 0 } else { 2 };
        for (rule, guesses) in self.guesses[..rules].iter_mut().enumerate().rev() {
            while let Some(set) = guesses.queue.pop_front() {
                if guesses.tries < 6 * (guesses.hits + 4) && !self.polynomial.contains(&set) {
                    guesses.tries += 1;
                    return Some(GroupTest::new(Origin::Guess(rule), set));
                }
            }
        }
        // More probes than terms would find the same ones.
        let is_bisecting = |probe: &&GroupTest| probe.high.is_some();
        let is_crowded = self.probes.iter().filter(is_bisecting).count() as f64 > self.terms_left();
        if is_crowded || self.probes.len() > self.variables {
            return None;
        }
        let mut set = Vec::new();
        BernoulliTrials::new(self.density())
            .run(self.variables, rng, |variable, _| set.push(variable as u32));
        set.shuffle(rng);
        Some(GroupTest::new(Origin::Random(self.log_odds), set))
    }

    /// Anneals the polynomial for as long as has been earned, until it has an optimum to try.
    fn solve(&mut self, rng: &mut Rng) -> Option<GroupTest> {
        let (tolerance, started_at) = (self.tolerance(), self.batches);
        let solver = self.solver.get_or_insert_with(|| Solver {
            landscape: self.polynomial.to_clauses(tolerance),
            search: Reheating::default(),
            best: f64::NEG_INFINITY,
            started_at,
        });
        let since = self.batches - solver.started_at;
        // The survey's share comes in parts, as an easy polynomial needs only the first.
        let earned =
            DELTAS_EARNED[0] * self.spent.max(self.variables as u64) * (since + 1).min(64) / 64;
        let limit = (earned + DELTAS_EARNED[1] * since).saturating_sub(solver.search.deltas());
        if limit < 8 * self.variables as u64 {
            return None;
        }
        let trip = solver.search.advance(&solver.landscape, limit.min(1 << 21) as usize, rng);
        let find = trip.finds.into_iter().max_by(|a, b| a.fitness.total_cmp(&b.fitness))?;
        if find.fitness < solver.best - tolerance {
            return None;
        }
        solver.best = solver.best.max(find.fitness);
        let mut set: Vec<_> = bits::ones(&find.point).map(|variable| variable as u32).collect();
        set.shuffle(rng);
        Some(GroupTest::new(Origin::Optimum, set))
    }
}
