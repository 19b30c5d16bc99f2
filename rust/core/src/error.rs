//! The one error type.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's input cannot be served; the text says why.
    #[error("{0}")]
    Invalid(String),
    /// Raised by the user's own code or by an interrupt, and passed back untouched.
    #[error(transparent)]
    Foreign(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
