//! Every optimum on reals: a mixture with one Gaussian for each hill, each climbing on its own.
//!
//! Each epoch samples more of the box. A good point that shares a hill with no better one nearby
//! seeds a Gaussian (hill-valley clustering, after Maree and others), which CMA-ES takes to the
//! top. A summit that shares a hill with none found before is a new optimum. Summits that fall
//! short are climbed again with wider Gaussians, since a rugged hill hides its top.

use serde::{Deserialize, Serialize};

use super::lanes::{Plan, Rounds, Scene};
use super::run::CmaRounds;
use super::valleys::{HillTest, Sample, Spot};
use crate::matrix::squared_distance;
use crate::random::Draw;
use crate::{Score, packed};

/// Points a sampling job, and the most that an epoch holds.
const SAMPLE: usize = 64;
const MOST_SAMPLES: usize = 1 << 15;
/// The share of an epoch's points that may seed a climb.
const SELECTED: f64 = 0.3;
/// Summits that fall short are remembered up to this number.
const MOST_LESSER: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub struct Niching {
    /// How far below the best an optimum may lie; by default a millionth of the way to the median.
    tolerance: Option<f64>,
    capacity: usize,
    #[serde(default)]
    state: State,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    epoch: u32,
    /// The shift of the low-discrepancy sequence, and how many of its points have been handed out.
    #[serde(with = "packed")]
    shift: Vec<f64>,
    drawn: usize,
    /// Points that arrived for the next epoch, and the number that have been asked for it.
    samples: Vec<Spot>,
    sampling: usize,
    /// This epoch's selection, best first, and the next to be considered.
    seeds: Vec<Spot>,
    next_seed: usize,
    /// The typical distance between neighbouring samples, and their median value.
    spacing: f64,
    median: Option<f64>,
    /// Evaluations and climbs on this epoch's seeds since one last led to a new optimum.
    fruitless: (usize, usize),
    /// Best first.
    summits: Vec<Summit>,
    /// Evaluations on seeding and on climbing again, the optima from each, and the count at the last new optimum.
    spent: [f64; 2],
    finds: [f64; 2],
    found_at: f64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Summit {
    spot: Spot,
    /// How often it has been climbed from again.
    visits: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    stage: Stage,
    is_revisit: bool,
}

#[derive(Clone, Serialize, Deserialize)]
enum Stage {
    Sampling(Sample),
    /// Whether a seed is the best on its hill; if so, it is climbed with this step.
    Screening(HillTest, f64),
    Climbing(Box<CmaRounds>),
    /// Whether a summit is new.
    Comparing(HillTest),
}

/// The nearest `count` of some spots, nearest first, with their distances.
fn nearest<'a>(
    to: &[f64],
    spots: impl Iterator<Item = &'a Spot>,
    count: usize,
) -> Vec<(f64, &'a Spot)> {
    let mut nearest: Vec<(f64, &Spot)> = Vec::with_capacity(count + 1);
    for spot in spots {
        let distance = squared_distance(to, &spot.position);
        if nearest.len() < count || distance < nearest[count - 1].0 {
            nearest.insert(nearest.partition_point(|other| other.0 <= distance), (distance, spot));
            nearest.truncate(count);
        }
    }
    nearest.into_iter().map(|(distance, spot)| (distance.sqrt(), spot)).collect()
}

impl Niching {
    /// The scale of values: from the best down to the median of the box.
    fn relief(&self, best: Score) -> f64 {
        let relief = self.state.median.map_or(0.0, |median| best.value - median);
        if relief.is_finite() { relief.max(0.0) } else { 0.0 }
    }

    /// The lowest score that counts as an optimum.
    fn bar(&self, best: Score) -> Score {
        let tolerance = self.tolerance.unwrap_or(1e-6 * self.relief(best));
        Score { value: best.value - tolerance - 1e-13 * best.value.abs().min(f64::MAX), ..best }
    }

    /// `spread` is how much values vary right around the spot, where that is known.
    fn test(
        &self,
        spot: Spot,
        others: Vec<(f64, &Spot)>,
        spread: Option<f64>,
        best: Score,
    ) -> HillTest {
        let least = if spread.is_some() { 4 } else { 1 };
        let slack = (1e-9 * self.relief(best)).min(1e3 * spread.unwrap_or(f64::INFINITY));
        let points = |distance: f64| ((distance / self.state.spacing) as usize + least).min(8);
        let others = others.into_iter().map(|(distance, other)| (other.clone(), points(distance)));
        HillTest::new(spot, others.collect(), slack + 1e-14 * best.value.abs().min(f64::MAX))
    }

    fn epoch_size(&self, dimension: usize) -> usize {
        ((16 * (dimension + 2)) << self.state.epoch.min(16))
            .min(MOST_SAMPLES)
            .min((1 << 22) / dimension)
            .max(SAMPLE)
    }

    /// The next points of Roberts' additive recurrence, which leaves no large gaps.
    fn sample(&mut self, scene: &mut Scene) -> Stage {
        let (state, dimension) = (&mut self.state, scene.frame.dimension());
        state.shift.resize_with(dimension, || scene.rng.uniform());
        let root = (0..60).fold(2.0_f64, |root, _| (1.0 + root).powf(1.0 / (dimension + 1) as f64));
        let mut positions = Vec::new();
        for index in state.drawn..state.drawn + SAMPLE {
            let axes = scene.frame.axes().iter().zip(&state.shift).zip(1..);
            positions.extend(axes.map(|((axis, shift), power)| {
                // In many dimensions the recurrence's neighbouring axes move together.
                let share = if dimension > 5 {
                    scene.rng.uniform()
                } else {
                    shift + index as f64 * root.powi(-power)
                };
                axis.clamp(axis.origin + share.fract())
            }));
        }
        (state.drawn, state.sampling) = (state.drawn + SAMPLE, state.sampling + SAMPLE);
        Stage::Sampling(Sample::new(positions, dimension))
    }

    fn begin_epoch(&mut self, dimension: usize) {
        let state = &mut self.state;
        let mut seeds = std::mem::take(&mut state.samples);
        seeds.sort_by_key(|spot| std::cmp::Reverse(spot.score));
        state.spacing = (seeds.len() as f64).powf(-1.0 / dimension as f64);
        state.sampling -= seeds.len();
        seeds.retain(|spot| !spot.score.value.is_nan());
        state.median = seeds.get(seeds.len() / 2).map(|spot| spot.score.value).or(state.median);
        seeds.truncate((SELECTED * seeds.len() as f64).ceil() as usize);
        (state.seeds, state.next_seed, state.epoch) = (seeds, 0, state.epoch + 1);
        state.fruitless = (0, 0);
    }

    /// The test of the next seed that has no better point right beside it.
    fn screen(&mut self, scene: &Scene) -> Option<Stage> {
        let dimension = scene.frame.dimension();
        // Ever worse seeds that find nothing new are a poorer bet than a finer sample.
        let (evaluations, climbs) = self.state.fruitless;
        if climbs >= 12 && evaluations > self.epoch_size(dimension) / 2 {
            self.state.next_seed = self.state.seeds.len();
        }
        while let Some(seed) = self.state.seeds.get(self.state.next_seed) {
            let state = &self.state;
            let summits = state
                .summits
                .iter()
                .map(|summit| &summit.spot)
                .take_while(|spot| spot.score >= seed.score);
            let better = nearest(
                &seed.position,
                summits.chain(&state.seeds[..state.next_seed]),
                dimension.min(8) + 1,
            );
            let distance = better.first().map_or(1.0, |nearest| nearest.0);
            let step =
                (0.3 * distance.min(2.0 * state.spacing) / (dimension as f64).sqrt()).min(0.2);
            let is_shadowed =
                distance < 0.9 * state.spacing && 20 * state.next_seed > state.seeds.len();
            let test =
                (!is_shadowed).then(|| self.test(seed.clone(), better, None, scene.record.score));
            self.state.next_seed += 1;
            if let Some(test) = test {
                return Some(Stage::Screening(test, step));
            }
        }
        None
    }

    /// A climb from a lesser summit, preferring the high and the seldom visited.
    fn revisit(&mut self, scene: &mut Scene) -> Option<Stage> {
        let (bar, dimension) = (self.bar(scene.record.score), scene.frame.dimension());
        let optima = self.state.summits.partition_point(|summit| summit.spot.score >= bar);
        let (optima, lesser) = self.state.summits.split_at_mut(optima);
        let room = |summit: &Summit| {
            nearest(&summit.spot.position, optima.iter().map(|optimum| &optimum.spot), 1)
                .first()
                .map_or(1.0, |near| near.0)
        };
        // A rugged hill has many summits, for which its highest speaks.
        let leaders = (0..lesser.len().min(100)).filter_map(|index| {
            let (summit, room) = (&lesser[index], room(&lesser[index]));
            let higher =
                nearest(&summit.spot.position, lesser[..index].iter().map(|other| &other.spot), 1);
            let cost = (bar.value - summit.spot.score.value).powf(0.25)
                * f64::from(1 + summit.visits).powi(2)
                / (room * room);
            higher.first().is_none_or(|near| near.0 > 0.3 * room).then_some((cost, index))
        });
        let (_, chosen) = leaders.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let chosen = &mut lesser[chosen];
        let step =
            0.3 * room(chosen) / (dimension as f64).sqrt() * 0.03_f64.powf(scene.rng.uniform());
        chosen.visits += 1;
        let population = CmaRounds::usual_population(dimension) << chosen.visits.min(3);
        Some(Stage::Climbing(
            CmaRounds::new(chosen.spot.position.clone(), step, population, scene.frame).into(),
        ))
    }

    /// A climb from beside an optimum, for hills that stand closer together than samples do.
    fn look_around(&self, scene: &mut Scene) -> Option<Stage> {
        let (optima, dimension) = (self.optima(scene.record.score), scene.frame.dimension());
        let (centre, _) = optima.get((scene.rng.uniform() * optima.len() as f64) as usize)?;
        let width = self.state.spacing * 1e-3_f64.powf(scene.rng.uniform());
        let axes = scene.frame.axes().iter().zip(*centre);
        let start = axes.map(|(axis, x)| axis.clamp(x + width * (2.0 * scene.rng.uniform() - 1.0)));
        let population = CmaRounds::usual_population(dimension);
        Some(Stage::Climbing(
            CmaRounds::new(start.collect(), 0.1 * width, population, scene.frame).into(),
        ))
    }

    /// Whether a climb has arrived, will fall short, or is about to find a known optimum again.
    fn is_over(&self, climb: &CmaRounds, best: Score) -> bool {
        let (bar, run) = (self.bar(best), &climb.run);
        let reach = run.gaussian.scales().map(|scale| scale * scale).sum::<f64>().sqrt();
        let optima = || {
            self.state
                .summits
                .iter()
                .map(|summit| &summit.spot)
                .take_while(|spot| spot.score >= bar)
        };
        let is_known = reach < 0.03 * self.state.spacing.min(0.3) && {
            let near = nearest(&climb.best, optima(), 1);
            near.first().is_some_and(|(distance, spot)| *distance < reach && spot.score > run.best)
        };
        // In a box far wider than its hills the relief is vast, so the position must settle too.
        let has_arrived =
            run.spread > 0.0 && run.spread < 1e-10 * self.relief(best) && reach < 1e-7;
        is_known || has_arrived || climb.trails(bar)
    }

    fn keep(&mut self, test: &HillTest, is_revisit: bool, best: Score) {
        let (bar, state) = (self.bar(best), &mut self.state);
        let mut summit = Summit { spot: test.spot.clone(), visits: 0 };
        let twin = test.neighbour().and_then(|twin| {
            state.summits.iter().position(|old| old.spot.position == twin.position)
        });
        match twin {
            Some(twin) if state.summits[twin].spot.score >= summit.spot.score => return,
            Some(twin) => summit.visits = state.summits.remove(twin).visits,
            None if summit.spot.score >= bar => {
                (state.found_at, state.fruitless) = (state.spent.iter().sum(), (0, 0));
                state.finds[usize::from(is_revisit)] += 1.0;
            }
            None => {}
        }
        let place = state.summits.partition_point(|other| other.spot.score >= summit.spot.score);
        state.summits.insert(place, summit);
        state.summits.truncate(self.capacity + MOST_LESSER);
    }
}

impl Plan for Niching {
    type Job = Job;

    fn start(&mut self, scene: &mut Scene) -> Option<Job> {
        let dimension = scene.frame.dimension();
        if scene.record.is_lead {
            let climb = CmaRounds::new(
                scene.record.position.clone(),
                0.01,
                CmaRounds::usual_population(dimension),
                scene.frame,
            );
            return Some(Job { stage: Stage::Climbing(climb.into()), is_revisit: false });
        }
        // Evaluations go to seeding and to climbing again by how many optima each has found.
        let [seeding, revisiting] =
            [0, 1].map(|kind| self.state.spent[kind] / (4.0 + self.state.finds[kind]));
        let is_due = self.state.epoch > 1 && revisiting < 2.0 * seeding;
        if let Some(stage) =
            is_due.then(|| self.revisit(scene).or_else(|| self.look_around(scene))).flatten()
        {
            return Some(Job { stage, is_revisit: true });
        }
        if self.state.next_seed == self.state.seeds.len()
            && self.state.samples.len() >= self.epoch_size(dimension)
        {
            self.begin_epoch(dimension);
        }
        Some(Job {
            stage: self.screen(scene).unwrap_or_else(|| self.sample(scene)),
            is_revisit: false,
        })
    }

    fn rounds(job: &mut Job) -> &mut dyn Rounds {
        match &mut job.stage {
            Stage::Sampling(sample) => sample,
            Stage::Screening(test, _) | Stage::Comparing(test) => test,
            Stage::Climbing(climb) => climb.as_mut(),
        }
    }

    fn review(&mut self, job: &mut Job, spent: usize, scene: &mut Scene) -> bool {
        let (best, dimension) = (scene.record.score, scene.frame.dimension());
        self.state.spent[usize::from(job.is_revisit)] += spent as f64;
        self.state.fruitless.0 += if job.is_revisit { 0 } else { spent };
        job.stage = match &job.stage {
            Stage::Climbing(climb) if spent == 0 || self.is_over(climb, best) => {
                let spot = Spot { position: climb.best.clone(), score: climb.run.best };
                if spot.score.value.is_nan() {
                    return false;
                }
                let others = nearest(
                    &spot.position,
                    self.state.summits.iter().map(|summit| &summit.spot),
                    2,
                );
                Stage::Comparing(self.test(spot.clone(), others, Some(climb.run.spread), best))
            }
            _ if spent > 0 => return true,
            Stage::Screening(test, step) if test.neighbour().is_none() => {
                self.state.fruitless.1 += 1;
                let population = CmaRounds::usual_population(dimension);
                Stage::Climbing(
                    CmaRounds::new(test.spot.position.clone(), *step, population, scene.frame)
                        .into(),
                )
            }
            Stage::Sampling(Sample(batch)) => {
                let spots = batch.points.rows().zip(&batch.scores);
                self.state
                    .samples
                    .extend(spots.map(|(row, &score)| Spot { position: row.to_vec(), score }));
                return false;
            }
            Stage::Comparing(test) => {
                self.keep(test, job.is_revisit, best);
                return false;
            }
            Stage::Screening(..) | Stage::Climbing(_) => return false,
        };
        true
    }

    fn patience(&self, dimension: u64) -> u64 {
        3 * self.state.found_at as u64 + 3000 * dimension
    }

    fn optima(&self, best: Score) -> Vec<(&[f64], Score)> {
        let bar = self.bar(best);
        let spots = self.state.summits.iter().map(|summit| &summit.spot);
        let optima =
            spots.take_while(|spot| spot.score >= bar && spot.score.is_valid()).take(self.capacity);
        optima.map(|spot| (&spot.position[..], spot.score)).collect()
    }
}
