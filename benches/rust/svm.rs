//! Kernel matrices and the solver, on all cores.

use criterion::{Criterion, criterion_group};
use kernelrs::kernel::{self, Kernel, Leaf};
use kernelrs::matrix::Samples;
use kernelrs::runtime::{Job, Pool, Result, Unsupervised, run};
use kernelrs::simd::Real;
use kernelrs::svm::{Formulation, Settings, Source, TrainingSet, train};
use ndarray::Array2;

fn on_all_cores<R: Send>(work: impl FnOnce(Job) -> Result<R> + Send) -> R {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    run(Pool::lend(cores).unwrap(), &Unsupervised, work).unwrap()
}

/// Uniform samples, and an RBF kernel of the usual width for them.
fn uniform(rows: usize, features: usize) -> (Array2<f64>, Kernel) {
    let mut rng = fastrand::Rng::with_seed(0);
    let kernel = Leaf::Rbf { gamma: 12.0 / features as f64, weights: None };
    (Array2::from_shape_simple_fn((rows, features), || rng.f64()), kernel.into())
}

fn matrices<T: Real>(criterion: &mut Criterion) {
    let mut out = Array2::<T>::zeros((2000, 2000));
    for features in [8, 256] {
        let (x, kernel) = uniform(out.nrows(), features);
        let x = Samples::dense(x.view()).unwrap();
        criterion.bench_function(
            &format!("rbf matrix {}/2000 x {features}", std::any::type_name::<T>()),
            |bencher| {
                bencher.iter(|| on_all_cores(|job| kernel::matrix(job, &kernel, x, None, out.view_mut())));
            },
        );
    }
}

fn solver(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("svc");
    group.sample_size(10);
    for (rows, features, c) in [(10_000, 8, 1.0), (3000, 8, 1000.0), (3000, 256, 1.0)] {
        let ((x, kernel), mut rng) = (uniform(rows, features), fastrand::Rng::with_seed(1));
        let targets: Vec<f64> =
            x.rows().into_iter().map(|x| f64::from(x[0] + x[1] + 0.4 * rng.f64() > 1.2)).collect();
        let source = Source::Computed(&kernel, Samples::dense(x.view()).unwrap());
        let set =
            TrainingSet { source, targets: &targets, weights: &vec![1.0; rows], class_weights: &[1.0; 2] };
        let settings = Settings::new(Formulation::CSvc { c, squared: false });
        group.bench_function(format!("{rows} x {features}, C {c}"), |bencher| {
            bencher.iter(|| on_all_cores(|job| train(job, &set, settings, None)));
        });
    }
}

criterion_group!(benches, matrices::<f32>, matrices::<f64>, solver);
