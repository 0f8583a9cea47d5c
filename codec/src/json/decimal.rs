//! JSON numbers, compared exactly. No number passes through a float.

use std::cmp::Ordering;

/// The value of a number token: `0.DIGITS × 10^magnitude`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal<'a> {
    sign: i8,
    /// From the first digit that is not zero to the last. It may hold the decimal point.
    digits: &'a [u8],
    magnitude: i128,
}

impl<'a> Decimal<'a> {
    /// Reads a valid number token.
    pub fn new(token: &'a [u8]) -> Self {
        let (mantissa, exponent) = match token.iter().position(|byte| byte | 0x20 == b'e') {
            Some(e) => (&token[..e], &token[e + 1..]),
            None => (token, &[][..]),
        };
        let significant = |byte: &u8| matches!(byte, b'1'..=b'9');
        let (Some(first), Some(last)) =
            (mantissa.iter().position(significant), mantissa.iter().rposition(significant))
        else {
            return Self { sign: 0, digits: &[], magnitude: 0 };
        };
        let point = mantissa.iter().position(|&byte| byte == b'.').unwrap_or(mantissa.len());
        let shift = point as i128 - first as i128 + i128::from(first > point);
        let scale =
            exponent.iter().filter(|byte| byte.is_ascii_digit()).fold(0i128, |sum, byte| {
                sum.saturating_mul(10).saturating_add(i128::from(byte - b'0'))
            });
        Self {
            sign: if token[0] == b'-' { -1 } else { 1 },
            digits: &mantissa[first..=last],
            magnitude: shift.saturating_add(if exponent.starts_with(b"-") {
                -scale
            } else {
                scale
            }),
        }
    }

    fn digits(&self) -> impl Iterator<Item = &u8> {
        self.digits.iter().filter(|&&byte| byte != b'.')
    }

    /// Appends a form that is the same for every spelling of this number.
    pub(super) fn push_normal(&self, out: &mut Vec<u8>) {
        out.push(if self.sign < 0 { b'-' } else { b'+' });
        out.extend(self.digits());
        out.push(b'e');
        out.extend_from_slice(itoa::Buffer::new().format(self.magnitude).as_bytes());
    }

    /// Whether it has no fraction. `1.0` and `1e2` are integers.
    pub fn is_integer(&self) -> bool {
        self.digits().count() as i128 <= self.magnitude
    }
}

impl Ord for Decimal<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = self.magnitude.cmp(&other.magnitude).then(self.digits().cmp(other.digits()));
        self.sign.cmp(&other.sign).then(if self.sign < 0 { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Decimal<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Decimal<'_> {}

#[cfg(test)]
mod tests {
    use super::*;

    fn decimal(token: &str) -> Decimal<'_> {
        Decimal::new(token.as_bytes())
    }

    #[test]
    fn numbers_sort_by_exact_value() {
        let ascending = [
            &["-1e400"][..],
            &["-10", "-1e1"],
            &["-1e-400"],
            &["0", "-0", "0.000", "0e99"],
            &["0.05", "5e-2", "0.5E-1"],
            &["1", "1.0", "10e-1", "0.1e+1"],
            &["1.00000000000000000001"],
            &["9007199254740992"],
            &["9007199254740993", "900719925474099.3e1"],
        ];
        let ranked = || (0..).zip(ascending).flat_map(|(n, all)| all.iter().map(move |x| (n, x)));
        for (rank, token) in ranked() {
            for (other_rank, other) in ranked() {
                assert_eq!(decimal(token).cmp(&decimal(other)), rank.cmp(&other_rank), "{token}");
            }
        }
    }

    #[test]
    fn an_integer_is_a_number_without_a_fraction() {
        assert!(["0", "-0.0", "1.0", "1.5e1", "1e400"].iter().all(|n| decimal(n).is_integer()));
        assert!(!["0.1", "1e-1", "1.0000000000000000001"].iter().any(|n| decimal(n).is_integer()));
    }
}
