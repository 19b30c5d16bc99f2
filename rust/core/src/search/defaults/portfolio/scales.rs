//! Starts on other scales, for variables whose bounds say little of their size. A fit may need a
//! rate of 5,000 and an amplitude of 1e-6, and be flat everywhere else.
//!
//! A variable's size is its distance from its *anchor*, the allowed value that is nearest to zero.

use crate::numeric::random::{Draw, Rng};
use crate::space::{Axis, Kind, NormalizedCoordinates};

/// These are rules of thumb. A range says little if the best point's size is below this share of
/// it.
const TINY: f64 = 1e-3;
/// A new size is log-normal around a known one, with a spread of up to this many decades.
const DECADES: f64 = 4.0;
/// The chances that a variable keeps its value, and that a new value changes its side of the
/// anchor.
const KEEP_RATE: f64 = 0.3;
const FLIP_RATE: f64 = 0.3;
/// The chance that a size is drawn around 1.
const UNIT_RATE: f64 = 0.25;
/// Around the user's start, a range counts for at most this many times its size, or than 1.
const START_SIZES: f64 = 4.0;

/// Whether any real variable may matter on a scale that uniform points do not meet.
pub fn are_open(best: &[f64], coordinates: &NormalizedCoordinates) -> bool {
    coordinates.axes().iter().zip(best).filter(|(axis, _)| axis.kind() == Kind::Real).any(
        |(axis, x)| {
            let size = (x - axis.clamp(0.0)).abs();
            !axis.is_bounded() || axis.telling_share() < 1.0 || size > 0.0 && size < TINY
        },
    )
}

/// The scale of each variable for a descent from a position: its size if scales are open, and else
/// `usual`.
pub fn at(position: &[f64], usual: f64, coordinates: &NormalizedCoordinates) -> Vec<f64> {
    match are_open(position, coordinates) {
        true => sizes(position, coordinates),
        false => vec![usual; position.len()],
    }
}

/// Each variable's size at a position, as the width of a range around the anchor.
pub fn sizes(position: &[f64], coordinates: &NormalizedCoordinates) -> Vec<f64> {
    let scale = |(axis, x): (&Axis, &f64)| {
        let size = Some((x - axis.clamp(0.0)).abs()).filter(|&size| size > 0.0);
        (2.0 * size.unwrap_or(axis.usual_size())).min(if axis.is_bounded() {
            1.0
        } else {
            f64::MAX
        })
    };
    coordinates.axes().iter().zip(position).map(scale).collect()
}

/// The scales for a descent from the user's start. Bounds far beyond it were only meant to be safe.
pub fn of_start(start: &[f64], coordinates: &NormalizedCoordinates) -> Vec<f64> {
    let scale = |(axis, x): (&Axis, &f64)| match axis.is_bounded() {
        true => (START_SIZES * x.abs().max(axis.unit.recip())).min(1.0),
        false => 1.0,
    };
    coordinates.axes().iter().zip(start).map(scale).collect()
}

/// A position with random sizes.
pub fn rescaled(best: &[f64], coordinates: &NormalizedCoordinates, rng: &mut Rng) -> Vec<f64> {
    let (is_near_best, decades) = (rng.below(2) == 0, DECADES * rng.uniform());
    let draw = |(axis, &x): (&Axis, &f64)| {
        if axis.kind() != Kind::Real {
            return x;
        }
        let (anchor, is_kept) = (axis.clamp(0.0), is_near_best && rng.uniform() < KEEP_RATE);
        let known = match is_near_best && x != anchor && (is_kept || rng.below(2) == 0) {
            true => x - anchor,
            // The user's start may be far too small or large, so 1 in their units is tried too.
            false if rng.uniform() < UNIT_RATE => axis.unit.recip(),
            false => axis.usual_size().copysign(axis.origin + 0.5 - anchor),
        };
        let sign = if rng.uniform() < FLIP_RATE { -1.0 } else { 1.0 };
        let offset =
            if is_kept { known } else { sign * known * 10_f64.powf(decades * rng.normal()) };
        let inside = [anchor + offset, anchor - offset].into_iter().find(|&x| axis.clamp(x) == x);
        inside.unwrap_or_else(|| axis.clamp(axis.origin + rng.uniform()))
    };
    coordinates.axes().iter().zip(best).map(draw).collect()
}
