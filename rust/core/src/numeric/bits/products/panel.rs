//! The matrices of floats that the products take and return, laid out in whole SIMD vectors.

use bytemuck::{Pod, Zeroable};

pub const STRIP: usize = 16;

/// One component's numbers for `STRIP` consecutive items, which are points or variables.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Strip(pub [[f64; 8]; 2]);

/// A number for each item and component, stored as every component's first strip, then every
/// component's second, and so on.
#[derive(Clone)]
pub struct Panel {
    pub components: usize,
    pub strips: Vec<Strip>,
}

impl Panel {
    /// A panel in which component `k` has `values[k]` for every item.
    pub(super) fn constant(items: usize, values: &[f64]) -> Self {
        let count = items.div_ceil(STRIP) * values.len();
        let mut strips = Vec::with_capacity(count);
        strips.extend(values.iter().cycle().take(count).map(|&value| Strip([[value; 8]; 2])));
        Self { components: values.len(), strips }
    }

    /// From a row for each component; the padding is zero.
    pub fn from_rows(numbers: &[f64], items: usize) -> Self {
        let mut panel = Self::constant(items, &vec![0.0; numbers.len() / items]);
        for (component, row) in numbers.chunks(items).enumerate() {
            let strips = panel.strips[component..].iter_mut().step_by(panel.components);
            for (strip, part) in strips.zip(row.chunks(STRIP)) {
                strip.0.as_flattened_mut()[..part.len()].copy_from_slice(part);
            }
        }
        panel
    }

    /// The inverse of `from_rows`.
    pub fn write_rows(&self, numbers: &mut [f64]) {
        let items = (numbers.len() / self.components).max(1);
        for (component, row) in numbers.chunks_mut(items).enumerate() {
            let strips = self.strips.iter().skip(component).step_by(self.components);
            for (strip, part) in strips.zip(row.chunks_mut(STRIP)) {
                part.copy_from_slice(&strip.0.as_flattened()[..part.len()]);
            }
        }
    }
}
