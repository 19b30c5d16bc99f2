//! Adjacency lists in compressed sparse row form: a list for each index, stored end to end.

#[derive(Clone, Default)]
pub struct Adjacency<T> {
    starts: Vec<usize>,
    items: Vec<T>,
}

impl<T: Copy + Default> Adjacency<T> {
    /// Each list keeps the order in which `entries` gives its items.
    pub fn new(lists: usize, entries: impl Iterator<Item = (usize, T)> + Clone) -> Self {
        let mut starts = vec![0; lists + 1];
        entries.clone().for_each(|(list, _)| starts[list + 1] += 1);
        (0..lists).for_each(|list| starts[list + 1] += starts[list]);
        let (mut next, mut items) = (starts.clone(), vec![T::default(); starts[lists]]);
        for (list, item) in entries {
            items[next[list]] = item;
            next[list] += 1;
        }
        Self { starts, items }
    }

    #[inline(always)]
    pub fn of(&self, list: usize) -> &[T] {
        &self.items[self.starts[list]..self.starts[list + 1]]
    }
}
