use criterion::{Criterion, Throughput, criterion_group};
use kernelrs::matrix::Samples;
use kernelrs::network::{Activation, Architecture, Examples, Loss, Map, Rule, Schedule, Targets, Trainer};
use kernelrs::runtime::Job;
use ndarray::ArrayView2;

const ROWS: usize = 1000;

fn random(len: usize) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(0);
    (0..len).map(|_| 0.2 * rng.f32() - 0.1).collect()
}

fn samples(values: &[f32]) -> Samples<'_> {
    Samples::dense(ArrayView2::from_shape((ROWS, values.len() / ROWS), values).unwrap()).unwrap()
}

/// Throughput is in the multiply-adds of the products, on one core, to set beside the tile's.
fn epochs(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("back-propagation");
    let (order, labels) =
        (Vec::from_iter(0..ROWS as i64), Vec::from_iter((0..ROWS as i64).map(|row| row % 10)));
    let rule = Rule::Adam { rate: 1e-3, beta_1: 0.9, beta_2: 0.999, epsilon: 1e-8 };
    for (widths, batch) in [(vec![16, 32, 26], 1), (vec![16, 100, 26], 200), (vec![784, 512, 256, 10], 200)] {
        let (name, values) = (format!("{widths:?}, batch {batch}"), random(ROWS * widths[0]));
        let first_layer = (widths[0] + 1) * widths[1];
        let architecture = Architecture { widths, hidden: Activation::Relu, output: Activation::Softmax };
        let mut trainer = Trainer::<f32>::new(architecture, Loss::Log, 1e-4).unwrap();
        trainer.load(&random(trainer.n_parameters())).unwrap();
        let examples = Examples {
            samples: samples(&values),
            targets: Targets::Labels(&labels),
            weights: None,
            counts: None,
        };
        group.throughput(Throughput::Elements((ROWS * (3 * trainer.n_parameters() - first_layer)) as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| trainer.epoch(Job::SERIAL, &examples, &order, batch, rule, None).unwrap());
        });
    }
}

/// Throughput is in samples.
fn maps(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("online map");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (columns, n_features) in [(10, 16), (20, 784)] {
        let (values, order) = (random(ROWS * n_features), Vec::from_iter(0..ROWS as i64));
        let units =
            Vec::from_iter(values[..columns * columns * n_features].iter().map(|&value| f64::from(value)));
        let mut map = Map::new(&units, n_features).unwrap();
        group.bench_function(format!("{columns} x {columns}, {n_features} features"), |bencher| {
            let schedule = || Schedule { columns, sigma: [3.0, 0.5], rate: [0.5, 0.01], masses: None };
            bencher.iter(|| map.learn(Job::SERIAL, samples(&values), &order, schedule()).unwrap());
        });
    }
}

criterion_group!(benches, epochs, maps);
