use criterion::{Criterion, criterion_group};

fn all(_criterion: &mut Criterion) {}

criterion_group!(benches, all);
