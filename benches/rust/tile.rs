use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group};
use kernelrs::matrix::{Buffer, Panels};
use kernelrs::runtime::Job;
use kernelrs::simd::tile::{self, Dot, PANEL, Step, store_all};
use kernelrs::simd::{DotBytes, Lane, Path};
use kernelrs::vectorized;

/// Throughput is in multiply-adds on one core.
fn time<W: Lane>(criterion: &mut Criterion, name: &str, step: impl Step<W>, value: W, per_lane: usize) {
    const ROWS: usize = 96;
    const DEPTH: usize = 128;
    let values = [value; ROWS * DEPTH];
    let row = |i: usize| &values[i * DEPTH..][..DEPTH];
    let panels = Panels::from_rows(Job::SERIAL, PANEL, DEPTH, row).unwrap();
    let mut out = Buffer::<W>::small(ROWS * PANEL);
    let mut group = criterion.benchmark_group(format!("tile {name}"));
    group.throughput(Throughput::Elements((ROWS * PANEL * DEPTH * per_lane) as u64));
    for path in Path::available() {
        group.bench_function(path.name(), |bencher| {
            bencher.iter(|| {
                let (panel, out) = (black_box(panels.panel(0)), black_box(&mut out[..]));
                vectorized!(path, |simd| tile::dense(
                    simd,
                    step,
                    ROWS,
                    row,
                    panel,
                    PANEL,
                    #[inline(always)]
                    |i, j, sums| store_all(sums, &mut out[i * PANEL + j..])
                ));
            });
        });
    }
}

fn tiles(criterion: &mut Criterion) {
    time(criterion, "f32", Dot, 0.5_f32, 1);
    time(criterion, "f64", Dot, 0.5_f64, 1);
    time(criterion, "bytes", DotBytes, 0x0102_0304, 4);
}

criterion_group!(benches, tiles);
