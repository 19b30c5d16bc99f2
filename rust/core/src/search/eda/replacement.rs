//! Replacement: which points survive into the next generation.

use std::cmp::Reverse;

use crate::Gene;
use crate::evaluation::{Population, Summary};
use crate::numeric::bits;
use crate::numeric::random::{Draw, Rng};

/// The `count` best points. Earlier rows win ties, so new points put first can cross plateaus.
pub fn elites<G: Gene>(pool: &Population<G>, count: usize) -> Population<G> {
    if count == 1 && !pool.is_empty() {
        return pool.gather(&[Summary::of(&pool.scores).best as u32]);
    }
    let mut rows: Vec<_> = (0..if count == 0 { 0 } else { pool.len() as u32 }).collect();
    if count < rows.len() {
        rows.select_nth_unstable_by_key(count - 1, |&row| {
            (Reverse(pool.scores[row as usize]), row)
        });
        rows.truncate(count);
    }
    pool.gather(&rows)
}

/// Restricted tournament replacement (Harik): each newcomer challenges the most similar of
/// `window` random members, so that different good solutions live side by side.
pub fn restricted_tournament<G: Gene>(
    members: &Population<G>,
    newcomers: &Population<G>,
    window: usize,
    rng: &mut Rng,
) -> Population<G> {
    if members.is_empty() {
        return newcomers.clone();
    }
    let mut members = members.clone();
    for (point, &score) in newcomers.points.rows().zip(&newcomers.scores) {
        let distance = |&member: &usize| {
            let other = members.points.row(member);
            if G::VARIABLES == 1 {
                return point.iter().zip(other).filter(|(a, b)| a != b).count() as u32;
            }
            bits::distance(bytemuck::cast_slice(point), bytemuck::cast_slice(other))
        };
        let rival = (0..window).map(|_| rng.below(members.len())).min_by_key(distance);
        if let Some(rival) = rival.filter(|&rival| score >= members.scores[rival]) {
            members.points.row_mut(rival).copy_from_slice(point);
            members.scores[rival] = score;
        }
    }
    members
}
