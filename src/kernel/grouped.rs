//! Whole kernel matrices on pairs of groups of samples. A group's own block is computed once for all its pairs.

use ndarray::ArrayViewMut2;

use super::stored::{HEIGHT, Stored, square};
use super::symmetry::mirror;
use super::{Bands, Columns, Gram, Grams};
use crate::matrix::Buffer;
use crate::runtime::{Job, Result};
use crate::simd::tile::PANEL;

pub struct Grouped<'a> {
    grams: &'a Grams<'a>,
    groups: Vec<&'a [u32]>,
    /// Each sample's group, and its position there.
    places: Vec<(u32, u32)>,
    /// None for the groups that had no room, which are made anew for each pair.
    held: Vec<Option<Group<'a>>>,
    pub bytes: usize,
}

struct Group<'a> {
    columns: Box<dyn Columns<f64> + 'a>,
    square: Buffer<f64>,
}

impl<'a> Group<'a> {
    fn new(job: Job, gram: &'a dyn Gram<f64>, samples: &[u32]) -> Result<Self> {
        let columns = gram.columns(job, samples)?;
        Ok(Self { square: square(job, gram.shape(), &*columns, samples)?, columns })
    }
}

impl<'a> Grouped<'a> {
    /// Holds as many groups as fit in `budget` bytes. That changes no value.
    pub fn new(job: Job, grams: &'a Grams, groups: Vec<&'a [u32]>, budget: usize) -> Result<Self> {
        let mut places =
            vec![(0, 0); groups.iter().copied().flatten().max().map_or(0, |&last| last as usize + 1)];
        let (mut bytes, mut fits) = (0, Vec::new());
        for (group, samples) in (0..).zip(&groups) {
            (0..).zip(*samples).for_each(|(position, &sample)| places[sample as usize] = (group, position));
            // A packed sample has about as many values as a kernel value has steps.
            let width = samples.len().next_multiple_of(PANEL) + grams.double.shape().cost;
            let needed = samples.len() * width * size_of::<f64>();
            fits.push(!samples.is_empty() && bytes + needed <= budget);
            bytes += needed * usize::from(fits[group as usize]);
        }
        let held = job.map(groups.iter().zip(fits), |(samples, fits)| {
            fits.then(|| Group::new(job, &*grams.double, samples)).transpose()
        })?;
        Ok(Self { grams, groups, places, held, bytes })
    }

    fn with_group(&self, job: Job, group: usize, work: impl FnOnce(&Group) -> Result<()>) -> Result<()> {
        match &self.held[group] {
            Some(held) => work(held),
            None => work(&Group::new(job, &*self.grams.double, self.groups[group])?),
        }
    }

    /// The matrix on two groups, written to `memory`. It claims the given cost.
    pub fn pair<'b>(
        &'b self,
        job: Job,
        [first, second]: [usize; 2],
        cost: usize,
        memory: &'b mut Buffer<f64>,
    ) -> Result<Grams<'b>> {
        // The second group starts at a whole panel, as its columns must.
        let [len, below] = [first, second].map(|group| self.groups[group].len());
        let offset = len.next_multiple_of(PANEL);
        let stride = offset + below.next_multiple_of(PANEL);
        let values = memory.at_least((offset + below) * stride)?;
        let (top, bottom) = values.split_at_mut(offset * stride);
        self.with_group(job, first, |Group { columns, square }| {
            copy_lower(square, offset, top, stride);
            let bands = Bands { columns: &**columns, len, shape: self.grams.double.shape(), step: HEIGHT };
            bands.fill(job, self.groups[second], bottom, stride)
        })?;
        self.with_group(job, second, |Group { square, .. }| {
            copy_lower(square, stride - offset, &mut bottom[offset..], stride);
            Ok(())
        })?;
        let lines = ArrayViewMut2::from_shape((offset + below, stride), values);
        mirror(job, lines.expect("these are whole lines"), PANEL)?;
        let position_of = move |sample: u32| {
            let (group, position) = self.places[sample as usize];
            position + if group as usize == first { 0 } else { offset as u32 }
        };
        let stored = || Stored { values: &memory[..], stride, position_of, cost };
        let single = self.grams.single.as_ref().map(|single| single.reading(stored()));
        Ok(Grams { double: Box::new(stored()), single, centre: None })
    }
}

/// Copies a square's rows up to the end of their panel on the diagonal, which is all that [`mirror`] reads.
fn copy_lower(square: &[f64], width: usize, out: &mut [f64], stride: usize) {
    for (row, (source, line)) in square.chunks(width).zip(out.chunks_mut(stride)).enumerate() {
        let end = (row + 1).next_multiple_of(PANEL);
        line[..end].copy_from_slice(&source[..end]);
    }
}
