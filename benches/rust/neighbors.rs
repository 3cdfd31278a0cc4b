use criterion::{Criterion, Throughput, criterion_group};
use kernelrs::matrix::Samples;
use kernelrs::neighbors::{Algorithm, Index, Metric};
use kernelrs::runtime::Job;
use ndarray::Array2;

const ROWS: usize = 20_000;
const QUERIES: usize = 1000;
const K: usize = 10;

/// Builds an index and searches it on one core. Throughput is in queries.
fn searches(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("neighbors");
    group.throughput(Throughput::Elements(QUERIES as u64)).sample_size(20);
    for (algorithm, metric, n_features) in [
        (Algorithm::Tree, Metric::Euclidean, 3),
        (Algorithm::Tree, Metric::Euclidean, 8),
        (Algorithm::Scan, Metric::Euclidean, 8),
        (Algorithm::Scan, Metric::Euclidean, 128),
        (Algorithm::Scan, Metric::Manhattan, 128),
        (Algorithm::Scan, Metric::Cosine, 128),
    ] {
        let mut rng = fastrand::Rng::with_seed(0);
        let [rows, queries] = [ROWS, QUERIES].map(|n| Array2::from_shape_fn((n, n_features), |_| rng.f32()));
        let [samples, queries] = [&rows, &queries].map(|array| Samples::dense(array.view()).unwrap());
        let (mut distances, mut found) = (vec![0.0; QUERIES * K], vec![0; QUERIES * K]);
        group.bench_function(format!("{algorithm:?} {metric:?} {n_features}"), |bencher| {
            bencher.iter(|| {
                let index = Index::new(samples, metric, None, algorithm).unwrap();
                let search = index.plan(Job::SERIAL, samples, queries, K).unwrap();
                search.nearest(Job::SERIAL, K, &mut distances, &mut found).unwrap();
            });
        });
    }
}

criterion_group!(benches, searches);
