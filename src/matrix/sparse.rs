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

    pub fn n_rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline(always)]
    pub fn row(&self, index: usize) -> &[(u32, W)] {
        &self.entries[self.starts[index]..self.starts[index + 1]]
    }
}
