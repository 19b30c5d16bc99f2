//! What a model or strategy may use during one call.

use crate::callbacks::Callbacks;
use crate::{Cpu, Key, Space};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub space: &'a Space,
    pub cpu: &'a Cpu,
    pub callbacks: &'a Callbacks,
    /// The source of all randomness in this call.
    pub key: Key,
}

impl Context<'_> {
    /// The same context with an independent random stream.
    pub fn with(self, index: u64) -> Self {
        Self { key: self.key.with(index), ..self }
    }
}
