//! The choice of instruction set, made once per process.

use std::sync::LazyLock;

use fearless_simd::Level;
#[cfg(target_arch = "aarch64")]
use fearless_simd::aarch64::Neon;
#[cfg(target_arch = "x86_64")]
use fearless_simd::x86::{Avx2, Avx512};

use crate::runtime::{Error, Result};

/// The target's baseline: SSE2 on x86-64, scalar code elsewhere.
#[cfg(target_arch = "x86_64")]
type Plain = fearless_simd::x86::Sse2;
#[cfg(not(target_arch = "x86_64"))]
type Plain = fearless_simd::Fallback;

const OVERRIDE: &str = "KERNELRS_SIMD";

#[derive(Clone, Copy, Debug)]
pub enum Path {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
    Plain(Plain),
}

impl Path {
    /// The paths that this processor can run, fastest first.
    pub fn available() -> Vec<Self> {
        let level = Level::new();
        let paths = cfg_select! {
            target_arch = "x86_64" => [
                level.as_avx512().map(Self::Avx512),
                level.as_avx2().map(Self::Avx2),
                level.as_sse2().map(Self::Plain),
            ],
            target_arch = "aarch64" => [level.as_neon().map(Self::Neon), Some(Self::Plain(Plain::new()))],
            _ => [Some(Self::Plain(Plain::new()))],
        };
        paths.into_iter().flatten().collect()
    }

    /// The path that `KERNELRS_SIMD` names, or else the fastest.
    pub fn requested() -> Result<Self> {
        let available = Self::available();
        let name = std::env::var(OVERRIDE).unwrap_or_default();
        available.iter().copied().find(|path| name.is_empty() || path.name() == name).ok_or_else(|| {
            let names: Vec<_> = available.iter().map(|path| path.name()).collect();
            Error::Invalid(format!("{OVERRIDE}={name}, but this processor offers {}", names.join(", ")))
        })
    }

    #[inline]
    pub fn current() -> Self {
        static CURRENT: LazyLock<Path> =
            LazyLock::new(|| Path::requested().unwrap_or_else(|_| Path::available()[0]));
        *CURRENT
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Plain(_) => "plain",
        }
    }
}

/// Compiles the body for every path and runs it on the current one, or on the one given.
#[macro_export]
macro_rules! vectorized {
    (@on $token:ident, $simd:pat_param, $body:expr) => {
        $crate::simd::prelude::Simd::vectorize(
            $token,
            #[inline(always)]
            || {
                let $simd = $token;
                $body
            },
        )
    };
    (|$simd:pat_param| $body:expr) => {
        $crate::vectorized!($crate::simd::Path::current(), |$simd| $body)
    };
    ($path:expr, |$simd:pat_param| $body:expr) => {
        match $path {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Path::Avx512(token) => $crate::vectorized!(@on token, $simd, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Path::Avx2(token) => $crate::vectorized!(@on token, $simd, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Path::Neon(token) => $crate::vectorized!(@on token, $simd, $body),
            $crate::simd::Path::Plain(token) => $crate::vectorized!(@on token, $simd, $body),
        }
    };
}
