//! The default methods. Each is a short composition of the strategies beside this folder.

mod portfolio;
mod pyramid;

pub use portfolio::Portfolio;
pub use pyramid::Pyramid;
