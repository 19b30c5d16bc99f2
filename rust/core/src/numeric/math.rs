//! `exp`, `ln` and entropy on eight SIMD lanes, by range reduction and a short series.

use fearless_simd::{f64x8, prelude::*, u64x8};

/// ln 2 in two parts, so that an exponent times the high part is exact.
const LN_2_HIGH: f64 = 6.931_471_803_691_238e-1;
const LN_2_LOW: f64 = 1.908_214_929_270_587_7e-10;
/// Adding this rounds a number to an integer, and leaves that in the low bits of the sum.
pub const ROUNDER: f64 = 1.5 * (1_u64 << 52) as f64;

/// The Taylor coefficients of exp, 1 / k!, and of 2 atanh, 2 / (2 k + 1).
const EXP_SERIES: [f64; 14] = {
    let (mut series, mut k) = ([1.0; 14], 1);
    while k < 14 {
        series[k] = series[k - 1] / k as f64;
        k += 1;
    }
    series
};
const ATANH_SERIES: [f64; 10] = {
    let (mut series, mut k) = ([2.0; 10], 1);
    while k < 10 {
        series[k] /= (2 * k + 1) as f64;
        k += 1;
    }
    series
};

/// Horner's rule on the even and the odd terms side by side, which halves its latency.
#[inline(always)]
fn polynomial<S: Simd>(simd: S, x: f64x8<S>, series: &[f64]) -> f64x8<S> {
    let (square, count) = (x * x, series.len());
    let (mut even, mut odd) =
        (f64x8::splat(simd, series[count - 2]), f64x8::splat(simd, series[count - 1]));
    for k in (0..count / 2 - 1).rev() {
        (even, odd) = (even.mul_add(square, series[2 * k]), odd.mul_add(square, series[2 * k + 1]));
    }
    odd.mul_add(x, even)
}

/// For `x <= 709`; results below 1e-304 are zero. `terms` is even: 14 give double precision,
/// and 8 single.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: f64x8<S>, terms: usize) -> f64x8<S> {
    let shifted = x.mul_add(std::f64::consts::LOG2_E, ROUNDER);
    let exponent = shifted - ROUNDER;
    let rest = exponent.mul_add(-LN_2_LOW, exponent.mul_add(-LN_2_HIGH, x));
    let series = polynomial(simd, rest, &EXP_SERIES[..terms]);
    let power = f64x8::from_bits((shifted.to_bits() + 1023) << 52);
    x.simd_lt(-700.0).select(f64x8::splat(simd, 0.0), series * power)
}

/// For finite `x >= 0`; subnormal numbers count as zero.
#[inline(always)]
pub fn ln<S: Simd>(simd: S, x: f64x8<S>) -> f64x8<S> {
    // x = 2^exponent * m, m within a factor sqrt(2) of 1, and ln m = 2 atanh((m - 1) / (m + 1)).
    let root_half = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let bits: u64x8<S> = x.to_bits() + (1.0_f64.to_bits() - root_half);
    let exponent = f64x8::from_bits((bits >> 52) + ROUNDER.to_bits()) - (ROUNDER + 1023.0);
    let m = f64x8::from_bits((bits & ((1 << 52) - 1)) + root_half);
    let ratio = (m - 1.0) / (m + 1.0);
    let series = polynomial(simd, ratio * ratio, &ATANH_SERIES);
    let value = exponent.mul_add(LN_2_HIGH, series.mul_add(ratio, exponent * LN_2_LOW));
    x.simd_lt(f64::MIN_POSITIVE).select(f64x8::splat(simd, f64::NEG_INFINITY), value)
}

/// The entropy of some weights, which need not sum to 1.
pub fn entropy(weights: &[f64]) -> f64 {
    weights.iter().filter(|&&p| p > 0.0).map(|p| -p * p.ln()).sum()
}

/// -p ln p, and zero where rounding has left p at or below zero.
#[inline(always)]
pub fn entropy_term<S: Simd>(simd: S, p: f64x8<S>) -> f64x8<S> {
    let p = p.max(1e-300);
    -p * ln(simd, p)
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{every_cpu, properties};

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn both_match_the_standard_library(x in prop::array::uniform8(-699.0..700.0_f64)) {
            for cpu in every_cpu() {
                let powers = x.map(f64::exp);
                let (exps, lns) = dispatch!(cpu.simd, simd => (
                    *exp(simd, x.simd_into(simd), 14),
                    *ln(simd, powers.simd_into(simd)),
                ));
                for lane in 0..8 {
                    prop_assert!((exps[lane] / powers[lane] - 1.0).abs() < 2e-15);
                    prop_assert!((lns[lane] - x[lane]).abs() < 1e-15 * (1.0 + x[lane].abs()));
                }
            }
        }
    }
}
