//! `cargo bench`: the core without Python. Each module times one part of it.

mod neighbors;
mod network;
mod svm;
mod tile;

criterion::criterion_main!(tile::benches, svm::benches, neighbors::benches, network::benches);
