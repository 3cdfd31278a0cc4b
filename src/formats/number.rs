//! Decimal numbers, read and written without regard to the locale.

use core::fmt::NumBuffer;
use std::io::Write;

/// A whole number of at most 18 digits, with no sign.
#[inline]
pub fn parse_digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 18 {
        return None;
    }
    text.iter().try_fold(0, |sum, &byte| byte.is_ascii_digit().then(|| 10 * sum + u64::from(byte - b'0')))
}

/// The nearest `f64`, unless the text is not a number or the number is not finite.
#[inline]
pub fn parse_finite(text: &[u8]) -> Option<f64> {
    if let &[digit @ b'0'..=b'9'] = text {
        return Some(f64::from(digit - b'0'));
    }
    fast_float2::parse(text).ok().filter(|value: &f64| value.is_finite())
}

pub fn write_digits(out: &mut Vec<u8>, value: u64) {
    out.extend_from_slice(value.format_into(&mut NumBuffer::new()).as_bytes());
}

/// As C's `%.{digits}g`, or with the fewest digits that read back exactly. The value is finite.
pub fn write_number(out: &mut Vec<u8>, value: f64, digits: Option<u8>) {
    let (precision, size) = (i32::from(digits.unwrap_or(17).clamp(1, 17)), value.abs());
    if value.is_sign_negative() {
        out.push(b'-');
    }
    if size < 10_u64.pow(precision.min(15) as u32) as f64 && size == (size as u64) as f64 {
        return write_digits(out, size as u64);
    }
    if digits.is_none() {
        return out.extend_from_slice(zmij::Buffer::new().format_finite(size).as_bytes());
    }
    let (start, written) = (out.len(), write!(out, "{size:.*e}", precision as usize - 1));
    let mark = written.ok().and_then(|()| out.iter().rposition(|&byte| byte == b'e')).unwrap_or(start);
    let exponent = parse_finite(&out[mark + 1..]).unwrap_or(0.0) as i32;
    out.truncate(mark);
    if out.get(start + 1) == Some(&b'.') {
        out.remove(start + 1);
    }
    while out.len() > start + 1 && out.last() == Some(&b'0') {
        out.pop();
    }
    let is_scientific = exponent < -4 || exponent >= precision;
    if !is_scientific && exponent < 0 {
        out.splice(start..start, b"0.000"[..(1 - exponent) as usize].iter().copied());
        return;
    }
    let point = start + 1 + if is_scientific { 0 } else { exponent as usize };
    if point < out.len() {
        out.insert(point, b'.');
    } else {
        out.resize(point, b'0');
    }
    if is_scientific {
        out.extend(if exponent < 0 { b"e-" } else { b"e+" });
        out.extend((exponent.abs() < 10).then_some(b'0'));
        write_digits(out, exponent.unsigned_abs().into());
    }
}
