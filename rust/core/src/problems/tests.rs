//! Every problem's three ways to a value must agree: by batch, by row, and by deltas.

use proptest::prelude::*;

use super::*;
use crate::Key;
use crate::numeric::bits;
use crate::numeric::random::{Draw, Rng};
use crate::testing::{every_cpu, properties, random_bits};

/// Each problem with its sign, and whether its gains are exact changes in fitness.
fn every_problem(variables: usize, rng: &mut Rng) -> Vec<(AnyProblem, f64, bool)> {
    let triples: Vec<u32> = (0..variables)
        .flat_map(|i| [i, (i + 1 + rng.below(2)) % variables, (i + 3) % variables])
        .map(|variable| variable as u32)
        .collect();
    let literals: Vec<_> = triples.iter().map(|i| 2 * i + rng.below(2) as u32).collect();
    let mut numbers = |count| (0..count).map(|_| rng.uniform()).collect::<Vec<_>>();
    let pairwise = pairwise::PairwiseData {
        sign: -1.0,
        constant: 0.5,
        linear: numbers(variables),
        edges: triples.chunks(3).map(|triple| [triple[0], triple[1]]).collect(),
        weights: numbers(variables),
    };
    let ends = (1..=variables as u32).map(|clause| 3 * clause).collect();
    let soft =
        ClausesData { variables, literals, ends, weights: numbers(variables), soft: variables };
    let mut hard = ClausesData { soft: variables / 2, ..soft.clone() };
    hard.weights[variables / 2..].fill(variables as f64);
    let nk = nk::NkData { variables, order: 3, inputs: triples, tables: numbers(8 * variables) };
    let (values, weights, capacity) =
        (numbers(variables), numbers(variables), variables as f64 / 4.0);
    let peaks = |symmetric| runs::Peaks { variables, threshold: 1, symmetric };
    vec![
        (unitation::OneMax { variables }.into(), 1.0, true),
        (unitation::Trap { variables, order: 5 }.into(), 1.0, true),
        (runs::LeadingOnes { variables }.into(), 1.0, true),
        (peaks(false).into(), 1.0, true),
        (peaks(true).into(), 1.0, true),
        (pairwise::Pairwise::from(pairwise).into(), -1.0, true),
        (Clauses::from(soft).into(), -1.0, true),
        (Clauses::from(hard).into(), -1.0, false),
        (nk::Nk::from(nk).into(), 1.0, true),
        (
            knapsack::Knapsack::from(knapsack::KnapsackData { values, weights, capacity }).into(),
            1.0,
            false,
        ),
    ]
}

proptest! {
    #![proptest_config(properties())]

    #[test]
    fn every_simd_level_scores_as_delta_evaluation_does(blocks in 1..40_usize, rows in 1..140_usize, seed: u64) {
        let points = random_bits(rows, 5 * blocks, seed);
        for (problem, sign, _) in every_problem(5 * blocks, &mut Key::new(seed).rng()) {
            let fitnesses: Vec<_> = points.rows().map(|row| problem.start(row.to_vec(), 1.0).fitness).collect();
            for cpu in every_cpu() {
                let mut scores = vec![Score::default(); rows];
                problem.score(cpu.simd, points.genes(), &mut scores);
                prop_assert!(scores.iter().zip(&fitnesses).all(|(score, fitness)| (sign * score.value - fitness).abs() < 1e-9));
            }
        }
    }

    #[test]
    fn a_delta_state_stays_equal_to_a_fresh_start(blocks in 1..30_usize, seed: u64) {
        let (variables, mut rng) = (5 * blocks, Key::new(seed).rng());
        for (problem, _, is_exact) in every_problem(variables, &mut rng) {
            let mut state = problem.start(random_bits(1, variables, seed).genes().to_vec(), 4.0);
            for _ in 0..50 {
                let variable = rng.below(variables);
                let (before, gain) = (state.clone(), problem.gain(&state, variable));
                problem.flip(&mut state, variable);
                let fresh = problem.start(state.point.clone(), 4.0);
                prop_assert_eq!(bits::distance(&before.point, &state.point), 1);
                prop_assert!((state.fitness - fresh.fitness).abs() < 1e-9);
                prop_assert!(!is_exact || (state.fitness - before.fitness - gain).abs() < 1e-9);
                let other = rng.below(variables);
                prop_assert!((problem.gain(&state, other) - problem.gain(&fresh, other)).abs() < 1e-9);
            }
        }
    }
}
