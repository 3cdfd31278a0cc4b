/// Every way in which the core can fail. Bad input is one of these, never a panic.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("could not allocate {bytes} bytes")]
    OutOfMemory { bytes: usize },
    #[error("could not start threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
    /// Raised by the caller's own code: a signal handler, a callback or a kernel.
    #[error(transparent)]
    Caller(Box<dyn std::error::Error + Send + Sync>),
    #[error("cancelled")]
    Cancelled,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::runtime::Error::Invalid(format!($($message)+)));
        }
    };
}
