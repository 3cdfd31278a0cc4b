//! Every engine against a brute-force search.

use ndarray::Array2;

use super::*;
use crate::matrix::Samples;
use crate::runtime::Job;

/// Small whole numbers make every total exact, whatever its order, and make ties common.
#[test]
fn every_algorithm_matches_a_sorted_double_loop() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (n_rows, n_features, k) in [(1, 1, 1), (33, 2, 33), (700, 3, 10), (1100, 9, 120), (300, 33, 1)] {
        let mut random = |n| Array2::from_shape_fn((n, n_features), |_| f64::from(rng.i8(-2..3)));
        let (rows, queries) = (random(n_rows), random(13));
        let (samples, asked) =
            (Samples::dense(rows.view()).unwrap(), Samples::dense(queries.view()).unwrap());
        for metric in
            [Metric::Euclidean, Metric::Manhattan, Metric::Chebyshev, Metric::Minkowski(3.0), Metric::Hamming]
        {
            let mut expected = vec![];
            for query in queries.rows() {
                let distance = |row: usize| {
                    let gaps = (&query - &rows.row(row)).abs();
                    match metric {
                        Metric::Euclidean => gaps.powi(2).sum().sqrt(),
                        Metric::Manhattan => gaps.sum(),
                        Metric::Chebyshev => gaps.fold(0.0, |largest, gap| gap.max(largest)),
                        Metric::Minkowski(power) => gaps.powi(3).sum().powf(power.recip()),
                        _ => gaps.iter().filter(|&&gap| gap > 0.0).count() as f64 / n_features as f64,
                    }
                };
                let mut all: Vec<_> = (0..n_rows).map(|row| (distance(row), row as i64)).collect();
                all.sort_by(|a, b| a.0.total_cmp(&b.0));
                expected.extend_from_slice(&all[..k]);
            }
            for algorithm in [Algorithm::Auto, Algorithm::Scan, Algorithm::Tree] {
                let index = Index::new(samples, metric, None, algorithm).unwrap();
                let (mut distances, mut found) = (vec![0.0; 13 * k], vec![0; 13 * k]);
                let search = index.plan(Job::SERIAL, samples, asked, k).unwrap();
                search.nearest(Job::SERIAL, k, &mut distances, &mut found).unwrap();
                assert_eq!(
                    distances.into_iter().zip(found).collect::<Vec<_>>(),
                    expected,
                    "{metric:?} {algorithm:?}"
                );
            }
        }
    }
}
