//! Arithmetic that knows nothing of optimization: packed bits, linear algebra, random streams and
//! threads.

pub mod bits;
pub mod cpu;
pub mod gaussian;
pub mod math;
pub mod matrix;
pub mod points;
pub mod random;
pub mod subproblem;

/// Replaces a gradient, in units where the noise is standard, by the Langevin drift for a step of
/// `size`. Truncation keeps a steep place from throwing the proposal far past anything acceptable.
pub fn drift(gradient: &mut [f64], size: f64, is_truncated: bool) {
    let limit = if is_truncated { 2.0 * (gradient.len() as f64).sqrt() } else { f64::INFINITY };
    let scale = (size / 2.0).min(limit / matrix::dot(gradient, gradient).sqrt());
    gradient.iter_mut().for_each(|entry| *entry *= scale);
}
