//! The transition kernels. Each only proposes; the sampler accepts or rejects.

pub mod differential;
pub mod independent;
pub mod langevin;
pub mod random_walk;
pub mod tempering;
