//! Learns a sparse polynomial of the objective on bits by group testing, and then anneals that
//! surrogate, which costs no evaluations.
//!
//! A group test flips a random set of bits in a base point. If the polynomial mispredicts the
//! value, bisection narrows the set to a missing term. The size of set that is mispredicted half
//! the time tells how many terms are left. Testing goes on only while finding them is affordable,
//! so an objective with many terms costs little.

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

/// Testing may cost `ALLOWANCE` evaluations a variable, plus one for every `OTHERS_PER_TEST` that
/// the rest of the search spends. The allowance was tuned on HIFF; the rest are rules of thumb.
const ALLOWANCE: f64 = 50.0;
const OTHERS_PER_TEST: f64 = 5.0;
/// A mispredicted set is searched further while one in this many of the terms left is affordable.
const UNDERWAY_DISCOUNT: f64 = 8.0;
/// The surrogate is abandoned beyond this many terms a variable, or at a value that may overflow.
const MAX_TERMS: usize = 100;
const MAX_VALUE: f64 = 1e290;
/// A prediction may be off by this many epsilons a term, or this share of a single flip's effect.
const ROUNDING_EPSILONS: f64 = 64.0;
const MIN_EFFECT: f64 = 1e-8;
/// Each random test moves `log_odds` by a step, unless that is already `MAX_DRIFT` past the test's
/// own. A set keeps about `MIN_SET_SIZE` bits at least.
const ODDS_STEP: f64 = 0.15;
const MAX_DRIFT: f64 = 0.6;
const MIN_SET_SIZE: f64 = 1.5;
/// The polynomial is trusted once `log_odds` reaches the first; a new term resets it to the second.
const TRUSTED: f64 = 3.0;
const DOUBTED: f64 = 1.0;
/// A rough ln 2, for `terms_left`, and the learning rate of the mean order of the terms.
const LN_2: f64 = 0.7;
const ORDER_RATE: f64 = 0.1;
/// Spare room in a batch evaluates bisections up to this many steps ahead.
const MAX_LOOKAHEAD: usize = 6;
/// A rule queues up to `MAX_GUESSES` a variable, and gets so many tries for each hit or free hit.
const MAX_GUESSES: usize = 16;
const TRIES_PER_HIT: u64 = 6;
const FREE_HITS: u64 = 4;
/// One test in this many stays random while guesses succeed: only those tell how much is left.
const RANDOM_EVERY: usize = 8;
/// Annealing gets delta evaluations for each evaluation that testing took, and for each since. The
/// former come in instalments, as an easy polynomial needs only the first.
const DELTAS_PER_TEST: u64 = 1000;
const DELTAS_PER_EVALUATION: u64 = 50;
const INSTALMENTS: u64 = 64;
/// One call anneals for at least this many sweeps, and at most this many delta evaluations.
const MIN_SWEEPS: u64 = 8;
const MAX_DELTAS: u64 = 1 << 21;

#[derive(Clone, Default, Serialize, Deserialize)]
pub enum WalshSurrogate {
    #[default]
    Waiting,
    Working(Box<GroupTesting>),
    Abandoned,
}

impl WalshSurrogate {
    pub fn wants_a_base(&self) -> bool {
        matches!(self, Self::Waiting)
    }

    pub fn start_at(&mut self, base: &[u64], space: &Space) {
        let variables = space.variables;
        *self = Self::Working(Box::new(GroupTesting {
            base: base.to_vec(),
            variables,
            unmeasured: (0..variables as u32).collect(),
            polynomial: Polynomial::new(variables),
            // The first estimate is one quadratic term for each variable.
            log_odds: 0.5 * (LN_2 / variables as f64).ln(),
            order: 2.0,
            ..GroupTesting::default()
        }));
    }

    /// Adds points to the batch. Returns an optimum of the polynomial, once it has been evaluated.
    pub fn advance<G: Gene>(
        &mut self,
        request: &mut Request<G>,
        rng: &mut Rng,
    ) -> Option<(Vec<u64>, Score)> {
        let Self::Working(testing) = self else { return None };
        let before = request.asked();
        testing.offered += request.room() as u64;
        testing.advance(request, rng);
        testing.spent += (request.asked() - before) as u64;
        let unexplored = testing.unexplored.take();
        if testing.is_hopeless || testing.polynomial.len() > MAX_TERMS * testing.variables {
            *self = Self::Abandoned;
        }
        unexplored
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
    /// Tested before, so its outcome says nothing of the terms that are left.
    Retest,
}

/// A set of flips under bisection. `kept` holds the variables of the missing term found so far.
/// With `set[..high]` they are mispredicted, and with fewer than `low` of `set` they are not.
/// `high` is `None` until the whole set is known to be mispredicted.
#[derive(Clone, Serialize, Deserialize)]
struct GroupTest {
    origin: Origin,
    set: Vec<u32>,
    kept: Vec<u32>,
    low: usize,
    high: Option<usize>,
    /// The polynomial's size when the misprediction was last confirmed.
    terms: usize,
}

impl GroupTest {
    fn new(origin: Origin, set: Vec<u32>) -> Self {
        Self { origin, set, kept: Vec::new(), low: 0, high: None, terms: 0 }
    }
}

/// The prefix length to try next. 0 comes first, as `kept` may already be the whole term.
fn middle(low: usize, high: usize) -> usize {
    if low == 0 { 0 } else { (low + high) / 2 }
}

/// The prefix lengths that may be tried `depth` steps after the next.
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
pub struct GroupTesting {
    #[serde(with = "packed")]
    base: Vec<u64>,
    variables: usize,
    base_value: f64,
    /// The variables whose single flips are not yet in the polynomial.
    unmeasured: Vec<u32>,
    polynomial: Polynomial,
    /// The largest absolute value seen, and the sum of the single flips' absolute effects.
    max_value: f64,
    total_effect: f64,
    tests: VecDeque<GroupTest>,
    /// Two rules: pairs with a common partner, and sets whose largest subsets are all terms.
    guesses: [Guesses; 2],
    /// The log-odds that a bit is in a random set, steered so that half are mispredicted.
    log_odds: f64,
    /// A running mean of the size of the terms that bisection finds.
    order: f64,
    /// The evaluations that testing has spent, and all that were on offer since it began.
    spent: u64,
    offered: u64,
    annealing: Option<Annealing>,
    /// The polynomial's latest optimum with its true score, until `advance` hands it on.
    unexplored: Option<(Vec<u64>, Score)>,
    is_hopeless: bool,
}

/// Simulated annealing on the trusted polynomial.
#[derive(Clone, Serialize, Deserialize)]
struct Annealing {
    clauses: Clauses,
    search: Reheating,
    best: f64,
    started_at: u64,
}

impl GroupTesting {
    fn advance<G: Gene>(&mut self, request: &mut Request<G>, rng: &mut Rng) {
        if !self.measure_singles(request) {
            return;
        }
        let mut index = 0;
        while request.room() > 0 && !self.is_hopeless {
            let Some(mut test) = self.tests.remove(index).or_else(|| self.next_test(rng)) else {
                break;
            };
            if self.bisect(&mut test, request, rng).is_pending() {
                self.tests.insert(index, test);
                index += 1;
            }
        }
        // Spare room in the batch goes to both branches of each bisection's next steps.
        for depth in 1..=MAX_LOOKAHEAD {
            for GroupTest { set, kept, low, high, .. } in &self.tests {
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

    /// Measures the effect of each single flip. Returns whether all are known.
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
                self.total_effect += (value - base_value).abs();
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
        self.is_hopeless |= !score.is_valid() || score.value.abs() > MAX_VALUE;
        self.max_value = self.max_value.max(score.value.abs());
        if self.is_hopeless { Poll::Pending } else { Poll::Ready(score.value) }
    }

    /// The rounding that a prediction may carry.
    fn tolerance(&self) -> f64 {
        let rounding =
            ROUNDING_EPSILONS * f64::EPSILON * self.polynomial.len() as f64 * self.max_value;
        rounding.max(MIN_EFFECT * self.total_effect / self.variables as f64)
    }

    /// The measured change from flipping `kept` and `set`, if the polynomial mispredicts it.
    fn misprediction<G: Gene>(
        &mut self,
        kept: &[u32],
        set: &[u32],
        request: &mut Request<G>,
    ) -> Poll<Option<f64>> {
        let flips = self.polynomial.mask(kept.iter().chain(set));
        let change = std::task::ready!(self.value(&flips, request)) - self.base_value;
        let error = (change - self.polynomial.predict(&flips)).abs();
        Poll::Ready((error > self.tolerance()).then_some(change))
    }

    /// Adds the missing terms in the test's set, until the set is predicted.
    fn bisect<G: Gene>(
        &mut self,
        test: &mut GroupTest,
        request: &mut Request<G>,
        rng: &mut Rng,
    ) -> Poll<()> {
        loop {
            let Some(high) = test.high else {
                let misprediction = std::task::ready!(self.misprediction(&[], &test.set, request));
                self.observe(test, misprediction.is_some(), request);
                match (misprediction, std::mem::replace(&mut test.origin, Origin::Retest)) {
                    (None, _) => return Poll::Ready(()),
                    (Some(change), Origin::Guess(_)) => self.add(test.set.clone(), change, rng),
                    (Some(_), _) => (test.low, test.high) = (1, Some(test.set.len())),
                }
                continue;
            };
            if test.low >= high && high > 0 {
                // The shortest mispredicted prefix ends in a variable of the term.
                test.kept.push(test.set[high - 1]);
                (test.low, test.high) = (0, Some(high - 1));
                continue;
            }
            if test.terms != self.polynomial.len() {
                // Another test may have found the term first.
                test.terms = self.polynomial.len();
                if let Poll::Ready(None) =
                    self.misprediction(&test.kept, &test.set[..high], request)
                {
                    (test.kept, test.high) = (Vec::new(), None);
                    continue;
                }
            }
            let middle = middle(test.low, high);
            match std::task::ready!(self.misprediction(&test.kept, &test.set[..middle], request)) {
                Some(_) if middle > 0 => test.high = Some(middle),
                None if high > 0 => test.low = middle + 1,
                found => {
                    let term = std::mem::take(&mut test.kept);
                    test.high = None;
                    let Some(change) = found else { continue };
                    self.order += ORDER_RATE * (term.len() as f64 - self.order);
                    self.add(term, change, rng);
                    if !self.is_affordable(self.terms_left() / UNDERWAY_DISCOUNT) {
                        return Poll::Ready(());
                    }
                }
            }
            if self.is_hopeless {
                return Poll::Ready(());
            }
        }
    }

    /// Learns from a test's first outcome, according to where its set came from.
    fn observe<G: Gene>(&mut self, test: &GroupTest, is_mispredicted: bool, request: &Request<G>) {
        match test.origin {
            Origin::Random(log_odds) => {
                // Many tests may be pending at once; together they must not overshoot.
                let sign = if is_mispredicted { -1.0 } else { 1.0 };
                if (log_odds + sign * MAX_DRIFT - self.log_odds) * sign > 0.0 {
                    let floor = (MIN_SET_SIZE / self.variables as f64).ln();
                    self.log_odds = (self.log_odds + sign * ODDS_STEP).max(floor);
                }
            }
            Origin::Guess(rule) => self.guesses[rule].hits += u64::from(is_mispredicted),
            Origin::Optimum => {
                let point = self.point(&self.polynomial.mask(&test.set));
                self.unexplored =
                    request.cache().get(fingerprint(&point)).map(|score| (point, score));
            }
            Origin::Retest => {}
        }
    }

    /// Adds a term to the polynomial, and queues the guesses that it suggests.
    fn add(&mut self, mut term: Vec<u32>, change: f64, rng: &mut Rng) {
        term.sort_unstable();
        // A term that is found a second time shows noise, which no polynomial fits.
        self.is_hopeless |= self.polynomial.contains(&term);
        self.polynomial.add(term.clone(), change);
        (self.annealing, self.log_odds) = (None, self.log_odds.min(DOUBTED));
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
            guesses.queue.truncate(MAX_GUESSES * self.variables);
        }
    }

    fn density(&self) -> f64 {
        1.0 / (1.0 + (-self.log_odds).exp())
    }

    /// If half of the sets miss every term left, these number about ln 2 over density^order.
    fn terms_left(&self) -> f64 {
        LN_2 / self.density().powf(self.order)
    }

    fn is_affordable(&self, terms: f64) -> bool {
        let cost_per_term =
            2.0 + self.order * (self.density() * self.variables as f64 + 1.0).log2();
        let others = self.offered.saturating_sub(self.spent) as f64;
        let allowance = ALLOWANCE * self.variables as f64 + others / OTHERS_PER_TEST;
        // The estimate is rough, so the less it overshoots, the more is spent on sharpening it.
        let overshoot = (self.spent as f64 + terms * cost_per_term) / allowance;
        self.spent as f64 * overshoot <= allowance
    }

    fn next_test(&mut self, rng: &mut Rng) -> Option<GroupTest> {
        if self.log_odds >= TRUSTED {
            return self.anneal(rng);
        }
        if !self.is_affordable(self.terms_left()) {
            return None;
        }
        let rules = if rng.below(RANDOM_EVERY) == 0 { 0 } else { 2 };
        for (rule, guesses) in self.guesses[..rules].iter_mut().enumerate().rev() {
            while let Some(set) = guesses.queue.pop_front() {
                let has_tries = guesses.tries < TRIES_PER_HIT * (guesses.hits + FREE_HITS);
                if has_tries && !self.polynomial.contains(&set) {
                    guesses.tries += 1;
                    return Some(GroupTest::new(Origin::Guess(rule), set));
                }
            }
        }
        // More bisections than terms would find the same ones.
        let is_bisecting = |test: &&GroupTest| test.high.is_some();
        let is_crowded = self.tests.iter().filter(is_bisecting).count() as f64 > self.terms_left();
        if is_crowded || self.tests.len() > self.variables {
            return None;
        }
        let mut set = Vec::new();
        BernoulliTrials::new(self.density())
            .run(self.variables, rng, |variable, _| set.push(variable as u32));
        set.shuffle(rng);
        Some(GroupTest::new(Origin::Random(self.log_odds), set))
    }

    /// Anneals the polynomial for the delta evaluations earned. Returns a test of its optimum.
    fn anneal(&mut self, rng: &mut Rng) -> Option<GroupTest> {
        let (tolerance, started_at) = (self.tolerance(), self.offered);
        let annealing = self.annealing.get_or_insert_with(|| Annealing {
            clauses: self.polynomial.to_clauses(tolerance),
            search: Reheating::default(),
            best: f64::NEG_INFINITY,
            started_at,
        });
        let since = self.offered - annealing.started_at;
        let paid = (since + 1).min(INSTALMENTS);
        let earned = DELTAS_PER_TEST * self.spent.max(self.variables as u64) * paid / INSTALMENTS;
        let limit =
            (earned + DELTAS_PER_EVALUATION * since).saturating_sub(annealing.search.deltas());
        if limit < MIN_SWEEPS * self.variables as u64 {
            return None;
        }
        let sweep =
            annealing.search.advance(&annealing.clauses, limit.min(MAX_DELTAS) as usize, rng);
        let find = sweep.finds.into_iter().max_by(|a, b| a.fitness.total_cmp(&b.fitness))?;
        if find.fitness < annealing.best - tolerance {
            return None;
        }
        annealing.best = annealing.best.max(find.fitness);
        let mut set: Vec<_> = bits::ones(&find.point).map(|variable| variable as u32).collect();
        set.shuffle(rng);
        Some(GroupTest::new(Origin::Optimum, set))
    }
}
