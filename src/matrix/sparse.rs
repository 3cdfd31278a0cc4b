//! Owned rows of non-zeros, in the form that the sparse tile reads.

#[derive(Clone)]
pub struct SparseRows<W> {
    starts: Vec<usize>,
    entries: Vec<(u32, W)>,
}

impl<W> Default for SparseRows<W> {
    fn default() -> Self {
        Self { starts: vec![0], entries: Vec::new() }
    }
}

impl<W: Copy> SparseRows<W> {
    /// Adds an entry to the open row.
    #[inline(always)]
    pub fn push(&mut self, feature: usize, value: W) {
        self.entries.push((feature as u32, value));
    }

    pub fn end_row(&mut self) {
        self.starts.push(self.entries.len());
    }

    pub fn push_row(&mut self, row: &[(u32, W)]) {
        self.entries.extend_from_slice(row);
        self.end_row();
    }

    pub fn append(&mut self, other: &Self) {
        let offset = self.entries.len();
        self.starts.extend(other.starts[1..].iter().map(|start| start + offset));
        self.entries.extend_from_slice(&other.entries);
    }

    pub fn concat(blocks: Vec<Self>) -> Self {
        let mut blocks = blocks.into_iter();
        let mut all = blocks.next().unwrap_or_default();
        all.entries.reserve(blocks.as_slice().iter().map(|block| block.entries.len()).sum());
        blocks.for_each(|block| all.append(&block));
        all
    }

    /// The non-zeros of rows of `depth` values each.
    pub fn from_dense(values: &[W], depth: usize) -> Self
    where
        W: Default + PartialEq,
    {
        let (mut rows, mut found) = (Self::default(), vec![(0, W::default()); depth]);
        for row in values.chunks_exact(depth) {
            let mut count = 0;
            for (feature, &value) in (0..).zip(row) {
                found[count] = (feature, value);
                count += usize::from(value != W::default());
            }
            rows.push_row(&found[..count]);
        }
        rows
    }

    pub fn select(&self, indices: &[u32]) -> Self {
        let mut chosen = Self::default();
        for &index in indices {
            chosen.push_row(self.row(index as usize));
        }
        chosen
    }

    pub fn n_rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[(u32, W)] {
        &self.entries[self.starts[index]..self.starts[index + 1]]
    }
}
