//! Any bytes are refused by line number, or give a valid matrix that survives being written and read again.
//!
//! Run with `cargo fuzz run --sanitizer none libsvm_text`, which needs no nightly compiler.

#![no_main]

use kernelrs::formats::{Layout, Style, Table, parse, write};
use kernelrs::matrix::Samples;
use kernelrs::runtime::Job;
use ndarray::ArrayView2;

fn nonzeros(table: &Table) -> Vec<(i32, f64)> {
    table.features.iter().copied().zip(table.values.iter().copied()).filter(|pair| pair.1 != 0.0).collect()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, text)) = input.split_first() else { return };
    let first_index = u32::from(choice % 2);
    let layout = Layout { leading: 1 + usize::from(choice / 2 % 3), first_index, first_line: 1 };
    let table = match parse(Job::SERIAL, text, layout) {
        Ok(table) => table,
        Err(error) => return assert!(error.to_string().starts_with("line ")),
    };
    let samples = Samples::csr(&table.starts, &table.features, &table.values, table.width).unwrap();
    let leading = ArrayView2::from_shape((samples.n_rows(), layout.leading), &table.leading).unwrap();
    let text = |as_svm_scale| write(Job::SERIAL, leading, &[], samples, Style { first_index, as_svm_scale });
    let [exact, rounded] = [false, true].map(|style| parse(Job::SERIAL, &text(style).unwrap().concat(), layout).unwrap());
    assert_eq!((&exact.leading, nonzeros(&exact)), (&table.leading, nonzeros(&table)));
    assert_eq!((rounded.leading, rounded.features), (exact.leading, exact.features));
});
