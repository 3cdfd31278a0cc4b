use super::number::{parse_finite, write_number};
use super::*;
use crate::runtime::Job;

const DATA: Layout = Layout { leading: 1, first_index: 1, first_line: 1 };

fn written(value: f64, digits: Option<u8>) -> String {
    let mut out = b"e0".to_vec();
    write_number(&mut out, value, digits);
    String::from_utf8(out.split_off(2)).unwrap()
}

#[test]
fn numbers_are_written_as_by_printf() {
    let values = [0.0, -1.5, 100_000.0, 999_999.5, 1_234_567.0, 0.000_123_456_78, 1e-5, 2.5e100, 1200.0001];
    let expected =
        ["0", "-1.5", "100000", "1e+06", "1.23457e+06", "0.000123457", "1e-05", "2.5e+100", "1200"];
    assert_eq!(values.map(|value| written(value, Some(6))), expected);
    assert_eq!([written(0.1, Some(17)), written(0.1, None)], ["0.10000000000000001", "0.1"]);
}

#[test]
fn every_bit_survives() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..5000 {
        let moderate = random.f64() * 10_f64.powi(random.i32(-7..20));
        for value in [f64::from_bits(random.u64(..)), moderate].into_iter().filter(|value| value.is_finite())
        {
            assert_eq!(
                parse_finite(written(value, None).as_bytes()).map(f64::to_bits),
                Some(value.to_bits())
            );
        }
    }
}

#[test]
fn comments_queries_and_any_line_break_are_read() {
    let table = parse(Job::SERIAL, b"# title\r\n+1 qid:7 3:.5\t1:2 # note\r\r-2\n", DATA).unwrap();
    let (leading, values) = (vec![1.0, -2.0], vec![2.0, 0.5]);
    let (starts, features, queries) = (vec![0, 2, 2], vec![0, 2], vec![7]);
    assert_eq!(table, Table { leading, starts, features, values, queries, width: 3 });
}

#[test]
fn the_first_bad_line_is_named_in_any_piece() {
    let good = "1 1:0.25 2:3\r\n".repeat(30_000);
    let error = parse(Job::SERIAL, format!("{good}1 2:1 2:1\n{good}x").as_bytes(), DATA).unwrap_err();
    assert_eq!(error.to_string(), "line 30001: index 2 appears twice");
}

#[test]
fn short_numbers_are_read_as_the_standard_library_reads_them() {
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..50_000 {
        let length = random.usize(0..18);
        let text: String =
            (0..length).filter_map(|_| random.choice(*b"01234567890123456789..-").map(char::from)).collect();
        assert_eq!(
            parse_finite(text.as_bytes()).map(f64::to_bits),
            text.parse().ok().map(f64::to_bits),
            "{text}"
        );
    }
}
