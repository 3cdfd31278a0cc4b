//! The locality-improved kernel on images (Schoelkopf, Simard, Smola and Vapnik 1998).
//!
//! k = (gamma sum_p (sum_q h(p - q) x_q z_q)^inner)^outer, where h is the pyramid max(0, r + 1 - max |v_j|)
//! scaled to sum to 1, and pixels beyond the border are zero. The pyramid is a stack of squares, so its sums
//! take a number of additions that grows with r and not with r^2.

use super::leaf::{Window, power};
use crate::matrix::{Buffer, Panels};
use crate::simd::prelude::*;
use crate::simd::tile::PANEL;
use crate::simd::{Real, Vector, lanes, load, splat, store};
use crate::vectorized;

/// Vectors that go through each loop together, which hides the loop's own cost.
const RUN: usize = 4;

/// Images are stored line after line, with each pixel's channels together.
#[derive(Clone, Copy, Debug)]
pub struct Locality {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub radius: usize,
    pub inner: u32,
    pub outer: u32,
    pub gamma: f64,
}

impl Locality {
    pub fn n_features(&self) -> usize {
        self.height.saturating_mul(self.width).saturating_mul(self.channels)
    }

    /// Vector instructions per vector of values.
    pub(super) fn cost(&self) -> f64 {
        (self.height * self.width * (self.channels + 4 + 5 * self.radius)) as f64
    }

    /// The error of a value, in roundings.
    pub(super) fn growth(&self) -> f64 {
        let window = 4.0 + ((self.channels + 5 * self.radius) as f64).sqrt();
        f64::from(self.outer) * (f64::from(self.inner) * window + ((self.height + self.width) as f64).sqrt())
            / 2.0
    }

    /// A line of products with its margins, and for each distance the sums along lines of the squares that
    /// reach so far. Margins stay zero.
    fn scratch<T: Real>(&self, lanes: usize) -> [Buffer<T>; 2] {
        let (padded, margin) = (self.width.next_multiple_of(RUN), 2 * self.radius);
        [padded + margin, (self.height + margin) * (self.radius + 1) * padded]
            .map(|len| Buffer::small(len * lanes))
    }

    /// The kernel's value in each lane, given the products of the two images' features.
    #[inline(always)]
    fn value<S: Simd, T: Real>(
        &self,
        simd: S,
        [line, stacks]: &mut [Buffer<T>; 2],
        product: impl Fn(usize) -> Vector<S, T>,
    ) -> Vector<S, T> {
        let Self { height, width, channels, radius, inner, outer, gamma } = *self;
        let (line, stacks): (&mut [T], &mut [T]) = (line, stacks);
        let (lanes, zero, one) = (lanes::<S, T>(simd), splat(simd, T::zero()), splat(simd, T::one()));
        let stride = width.next_multiple_of(RUN) * lanes;
        let place = |y: usize, distance: usize, x: usize| (y * (radius + 1) + distance) * stride + x * lanes;
        macro_rules! run {
            ($values:expr, $at:expr) => {{
                let values = &$values[$at..][..RUN * lanes];
                [
                    load(simd, values),
                    load(simd, &values[lanes..]),
                    load(simd, &values[2 * lanes..]),
                    load(simd, &values[3 * lanes..]),
                ]
            }};
        }
        macro_rules! put {
            ($run:expr, $at:expr) => {
                let out = &mut stacks[$at..][..RUN * lanes];
                for v in 0..RUN {
                    store($run[v], &mut out[v * lanes..]);
                }
            };
        }
        macro_rules! add {
            ($sums:ident, $run:expr) => {
                for (sum, term) in $sums.iter_mut().zip($run) {
                    *sum += term;
                }
            };
        }
        for y in 0..height {
            for x in 0..width {
                let first = (y * width + x) * channels;
                let mut sum = product(first);
                for channel in 1..channels {
                    sum += product(first + channel);
                }
                store(sum, &mut line[(x + radius) * lanes..]);
            }
            for x in (0..width).step_by(RUN) {
                let mut sums = run!(line, (x + radius) * lanes);
                for side in 0..radius {
                    put!(sums, place(y + radius, side, x));
                    add!(sums, run!(line, (x + radius - side - 1) * lanes));
                    add!(sums, run!(line, (x + radius + side + 1) * lanes));
                }
                put!(sums, place(y + radius, radius, x));
                for side in (0..radius).rev() {
                    add!(sums, run!(stacks, place(y + radius, side, x)));
                    put!(sums, place(y + radius, side, x));
                }
            }
        }
        let volume = ((radius + 1) * (2 * radius + 1) * (2 * radius + 3) / 3) as f64;
        let (scale, mut total) = (splat(simd, T::of(volume.recip())), zero);
        for y in radius..height + radius {
            let mut line_total = zero;
            for x in (0..width).step_by(RUN) {
                let mut sums = run!(stacks, place(y, 0, x));
                for distance in 1..=radius {
                    add!(sums, run!(stacks, place(y - distance, distance, x)));
                    add!(sums, run!(stacks, place(y + distance, distance, x)));
                }
                for (v, &sum) in sums.iter().enumerate() {
                    line_total += if x + v < width { power(sum * scale, inner, one) } else { zero };
                }
            }
            total += line_total;
        }
        power(total * splat(simd, T::of(gamma)), outer, one)
    }

    /// k(x, x) for consecutive images.
    pub(super) fn diagonal<T: Real>(&self, images: &[T], out: &mut [f64]) {
        vectorized!(|simd| {
            let mut scratch = self.scratch::<f64>(lanes::<_, f64>(simd));
            for (image, out) in images.chunks(self.n_features()).zip(out) {
                *out = self
                    .value::<_, f64>(
                        simd,
                        &mut scratch,
                        #[inline(always)]
                        |at| splat(simd, image[at].widen().powi(2)),
                    )
                    .reduce_max();
            }
        });
    }

    pub(super) fn fill<T: Real>(&self, images: &[T], panels: &Panels<T>, window: &mut Window<T>) {
        // Loops of one or two turns cost more than their work, unless the compiler knows their length.
        match (self.radius, self.channels, self.inner) {
            (1, 1, 2) => {
                self.fill_as(images, panels, window, || Self { radius: 1, channels: 1, inner: 2, ..*self })
            }
            (2, 1, 2) => {
                self.fill_as(images, panels, window, || Self { radius: 2, channels: 1, inner: 2, ..*self })
            }
            _ => self.fill_as(images, panels, window, || *self),
        }
    }

    fn fill_as<T: Real>(
        &self,
        images: &[T],
        panels: &Panels<T>,
        window: &mut Window<T>,
        known: impl Fn() -> Self,
    ) {
        let (columns, depth) = (window.columns.clone(), self.n_features());
        vectorized!(|simd| {
            let lanes = lanes::<_, T>(simd);
            let mut scratch = self.scratch(lanes);
            for column in columns.clone().step_by(lanes) {
                let (panel, lane) = (panels.panel(column / PANEL), column % PANEL);
                for (row, line) in window.lines() {
                    let image = &images[row * depth..][..depth];
                    let value = known().value::<_, T>(
                        simd,
                        &mut scratch,
                        #[inline(always)]
                        |at| load(simd, &panel[at][lane..]) * splat(simd, image[at]),
                    );
                    store(value, &mut line[column - columns.start..]);
                }
            }
        });
    }
}
