//! What the unit tests share.

use ciborium::{Value, cbor};
use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;

use crate::numeric::random::Draw;
use crate::{Cpu, Gene, Key, Points, Space};

/// Seeded and quick.
pub fn properties() -> Config {
    Config {
        cases: 48,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..Config::default()
    }
}

/// One `Cpu` for each SIMD level that this machine has.
pub fn every_cpu() -> impl Iterator<Item = Cpu> {
    crate::numeric::cpu::simd_levels().into_iter().map(|(_, level)| {
        let mut cpu = Cpu::new(1, || Ok(()));
        cpu.simd = level;
        cpu
    })
}

pub fn random_bits(rows: usize, variables: usize, seed: u64) -> Points<u64> {
    let (mut points, mut rng) = (Points::zeros(rows, variables), Key::new(seed).rng());
    for row in points.rows_mut() {
        (0..variables).for_each(|i| u64::set(row, i, rng.below(2) as f64));
    }
    points
}

/// Within five standard errors of the binomial mean.
#[track_caller]
pub fn assert_frequency(count: usize, trials: usize, probability: f64) {
    let mean = trials as f64 * probability;
    let error = (mean * (1.0 - probability)).sqrt();
    assert!((count as f64 - mean).abs() <= 5.0 * error, "{count} successes, expected {mean}");
}

/// A core type from plain data, as Python would send it.
pub fn parse<T: DeserializeOwned>(data: Result<Value, ciborium::value::Error>) -> T {
    data.unwrap().deserialized().unwrap()
}

/// The data of reals from 0 to 1.
pub fn cube_data(variables: usize) -> Value {
    let [zeros, ones] = [0.0_f64, 1.0].map(|x| Value::Bytes(x.to_le_bytes().repeat(variables)));
    let data = cbor!({
        "variables" => variables, "size" => f64::INFINITY,
        "lower" => zeros, "upper" => ones, "origin" => zeros, "span" => ones,
    });
    data.unwrap()
}

pub fn cube(variables: usize) -> Space {
    parse(Ok(cube_data(variables)))
}
