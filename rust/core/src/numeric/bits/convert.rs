//! Conversion between packed rows and NumPy's layout of one element for each bit.

use fearless_simd::{Level, dispatch, mask8x64, prelude::*, u8x64};

use crate::Points;

/// Writes whole packed rows as zeros and ones.
pub fn unpack<T: From<u8>>(level: Level, rows: &[u64], variables: usize, out: &mut [T]) {
    dispatch!(level, simd => {
        let (mut start, mut left) = (0, variables);
        for &bits in rows {
            let mask = mask8x64::from_bitmask(simd, bits);
            let bytes = *mask.select(u8x64::splat(simd, 1), u8x64::splat(simd, 0));
            // A row's last word spills into the next row, which then overwrites it.
            match out[start..].first_chunk_mut::<64>() {
                Some(out) => widen(out, &bytes),
                None => widen(&mut out[start..], &bytes),
            }
            start += left.min(64);
            left = if left > 64 { left - 64 } else { variables };
        }
    });
}

#[inline(always)]
fn widen<T: From<u8>>(out: &mut [T], bytes: &[u8; 64]) {
    for (out, &byte) in out.iter_mut().zip(bytes) {
        *out = byte.into();
    }
}

/// Packs rows of zeros and ones; `None` if any element is neither.
pub fn pack<T>(level: Level, elements: &[T], variables: usize) -> Option<Points<u64>>
where
    T: Copy + Into<i64>,
{
    let mut points = Points::zeros(elements.len() / variables, variables);
    let (mut start, mut left, mut seen) = (0, variables, 0);
    dispatch!(level, simd => for word in points.genes_mut() {
        // A row's last word reads on into the next row, whose bits are then masked off.
        let bytes = match elements[start..].first_chunk::<64>() {
            Some(elements) => narrow(elements, &mut seen),
            None => narrow(&elements[start..], &mut seen),
        };
        *word = u8x64::load_array(simd, bytes).simd_ne(0).to_bitmask() & super::tail_mask(left.min(64));
        start += left.min(64);
        left = if left > 64 { left - 64 } else { variables };
    });
    (seen & !1 == 0).then_some(points)
}

/// The elements' low bytes; `seen` collects all of their bits.
#[inline(always)]
fn narrow<T: Copy + Into<i64>>(elements: &[T], seen: &mut i64) -> [u8; 64] {
    let mut bytes = [0; 64];
    for (byte, &element) in bytes.iter_mut().zip(elements) {
        *seen |= element.into();
        *byte = element.into() as u8;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::numeric::bits;
    use crate::testing::{every_cpu, properties, random_bits};

    proptest! {
        #![proptest_config(properties())]

        #[test]
        fn every_simd_level_unpacks_and_packs_bit_for_bit(rows in 1..9_usize, variables in 1..200_usize) {
            let points = random_bits(rows, variables, 2);
            let bit = |at| i64::from(bits::get(points.row(at / variables), at % variables));
            let expected: Vec<_> = (0..rows * variables).map(bit).collect();
            for cpu in every_cpu() {
                let mut elements = vec![7; expected.len()];
                unpack(cpu.simd, points.genes(), variables, &mut elements);
                prop_assert_eq!(&elements, &expected);
                prop_assert_eq!(&pack(cpu.simd, &elements, variables).unwrap(), &points);
                elements[0] = 256;
                prop_assert!(pack(cpu.simd, &elements, variables).is_none());
            }
        }
    }
}
