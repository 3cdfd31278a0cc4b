//! Decimal numbers, read and written without regard to the locale.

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
    parse_short(text, b'.')
        .or_else(|| str::from_utf8(text).ok()?.parse().ok().filter(|value: &f64| value.is_finite()))
}

/// Up to 15 digits around a decimal mark. They and the power of ten are exact, so only the quotient rounds.
#[inline]
pub fn parse_short(text: &[u8], mark: u8) -> Option<f64> {
    const TENS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let is_negative = *text.first()? == b'-';
    let digits = &text[usize::from(is_negative)..];
    let (mut whole, mut decimals) = (0_i64, None);
    if digits.len() > TENS.len() || !digits.last()?.is_ascii_digit() {
        return None;
    }
    for (position, &byte) in digits.iter().enumerate() {
        if byte.is_ascii_digit() {
            whole = 10 * whole + i64::from(byte - b'0');
        } else if byte != mark || decimals.replace(digits.len() - 1 - position).is_some() {
            return None;
        }
    }
    let size = whole as f64 / TENS[decimals.unwrap_or(0)];
    Some(f64::from_bits(size.to_bits() | u64::from(is_negative) << 63))
}

pub fn write_digits(out: &mut Vec<u8>, mut value: u64) {
    let start = out.len();
    loop {
        out.push(b'0' + (value % 10) as u8);
        value /= 10;
        if value == 0 {
            return out[start..].reverse();
        }
    }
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
    let start = out.len();
    let written = match digits {
        Some(_) => write!(out, "{size:.*e}", precision as usize - 1),
        None => write!(out, "{size:e}"),
    };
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
